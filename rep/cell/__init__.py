"""The agent: HTTP routes, processors and the loops that keep the BBS in step."""
