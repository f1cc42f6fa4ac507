"""Downloads, the download cache and uploads.

Start at `protocol.Transfers`, which is what the steps see. `http` is the real one and `sim` the
simulated one. `archive` vets and unpacks what was downloaded, and `cache` keeps it.
"""
