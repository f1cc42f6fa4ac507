"""Puts one cell together, for every way of running one.

Start at `assembly.open_cell`. `worlds` makes the backend and the rest of the machine that it is
handed. `standalone` adds an embedded BBS, for `rep serve`, and `joined` a real Diego's.
"""
