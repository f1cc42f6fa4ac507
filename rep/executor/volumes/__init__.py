"""The parts of the volumes extension, which is in `extensions.volumes`.

`claims` keeps a named volume to one writer, and `host_paths` checks what may be mounted from the
host. For outside drivers, `protocol` says what one is, `mounts` keeps track of what they have
mounted, `discovery` and `client` reach the real ones, and `sim` is a simulated one.
"""
