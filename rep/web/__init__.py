"""HTTP plumbing that servers and clients share.

For a server start at `listeners`, which binds and guards ports; `http` reads requests and writes
replies as Go's server does. `client` is the client of `/api`.
"""
