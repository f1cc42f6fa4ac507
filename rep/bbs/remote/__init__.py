"""The clients of a real Diego: its BBS and its Locket."""
