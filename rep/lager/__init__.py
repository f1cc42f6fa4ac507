"""Diego's log format. Nothing here is public yet."""

__all__: list[str] = []
