"""Filter, score and balance plug-ins, each file in a process of its own."""
