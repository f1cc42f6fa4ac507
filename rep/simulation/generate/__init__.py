"""Reproducible logs: the real cell, on the simulator, in virtual time."""
