"""Puts one cell together, for every way of running one.

Start at `assembly.open_cell`. It is handed a machine, which `worlds` makes, and a control plane.
`standalone` gives it the embedded BBS of `embedded`, for `rep serve`, and `joined` a real Diego's.
"""
