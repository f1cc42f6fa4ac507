"""Runs simulated cells in virtual time.

Start at `runs`, which plays one scenario of `rep simulate`. `recorder` measures it, and `report`
holds the results, which `requirements` judges. `outside` lets another process place the work.
`generate` makes the logs of `rep lager generate`.
"""
