"""Runs simulated cells in virtual time.

Start at `runs`, which plays one scenario of `rep simulate`. `recorder` measures it, and `report`
holds the results. `generate` makes the logs of `rep lager generate`.
"""
