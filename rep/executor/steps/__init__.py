"""The steps that a container's actions become. They nest, and each has a file.

Start at `step`, which is their one interface. `stop` is how they are told to end, and `journal`
how they carry on after a restart. `rep.executor.transformer` builds the tree.
"""
