"""One step per action. A tree of them is what a container runs."""
