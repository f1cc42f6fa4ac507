"""The container proxy: Envoy, which takes TLS in front of each instance's ports.

Start at `extension`, which gives a container the proxy, and `step`, which runs it and orders its
stop. `certificates` keeps it supplied, `checks` probes it, and `envoy` has the form of its files.
A cell with the feature off imports none of this.
"""
