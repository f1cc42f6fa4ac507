"""Container runtimes behind one interface. Start at `protocol`, which defines it.

`docker` runs real containers, `process` runs plain processes on the host, and `sim` runs nothing.
`probing` has the health probes that they share.
"""
