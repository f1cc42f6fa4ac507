"""The containers on this cell: their resources, states and steps."""
