"""Diego's vocabulary as typed values, with Go-compatible JSON. No I/O."""
