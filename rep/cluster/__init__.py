"""The cluster of `rep up`: several cells, an embedded BBS and an auctioneer in one process.

Start at `core.open_cluster`. `members` has its cells, `router` the HTTP router in front of its
apps (with `routing`, `proxy` and `upstreams`), and `blobs` the store of their files.
`rep.server.cluster` puts it on sockets.
"""
