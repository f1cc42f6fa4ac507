"""Reads and checks settings.

Start at `settings.load_config`, which merges a file, variables and flags. `documents` reads any
file that people write by hand, `tls` the certificates that settings name, and `profiles` the
simulated backend's behaviour.
"""
