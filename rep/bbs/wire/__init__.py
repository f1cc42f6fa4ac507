"""Diego's protobuf protocol, for both the client of a real BBS and the embedded BBS's server.

Start at `routes`, which lists the calls. `bridge` turns rep's models into messages and back.
"""
