"""A BBS inside the agent's own process."""
