"""Small helpers that every layer may use. None of them knows about Diego.

Start with `errors` (the root exception), `clock` (time) and `nursery` (background tasks).
`retry`, `pool`, `shared` and `pacing` schedule work, and `virtual` runs it in simulated time.
"""
