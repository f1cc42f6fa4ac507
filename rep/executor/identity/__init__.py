"""Instance identity: a certificate and a key for each container, replaced before they expire.

Start at `extension`, which mounts them, and `rotation`, which keeps them fresh. Both use the
`Credentials` of `protocol`: `files` on a real machine, and `sim` on a simulated one. `authority`
issues certificates and knows nothing of files. A cell with the feature off imports none of this.
"""
