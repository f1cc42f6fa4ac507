"""A throwaway Diego on loopback: the real programs from `DIEGO_BIN`, and our cells."""
