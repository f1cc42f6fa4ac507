"""The cell's view of Diego's database."""
