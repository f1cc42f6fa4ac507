"""HTTP plumbing that knows nothing of cells.

`listeners` binds and guards ports, `http` reads requests and writes replies as Go's server does,
and `client` is the client of `/api`.
"""
