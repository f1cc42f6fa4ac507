"""Says what went wrong in some cells' logs, for `rep lager summary`.

Start with `model`, the result. `reader` takes containers' outcomes from the timeline and cells'
troubles from `spells`, and `tally` groups them into findings. `terminal` and `page` show them.
"""
