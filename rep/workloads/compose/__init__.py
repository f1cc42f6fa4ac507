"""Translates a Compose project into a workload file, for `rep import`.

`reading` has Compose itself parse the project. `translation` turns each service into a workload,
with `mounts` for its files and `variables` for what it takes from the caller. Whatever does not
carry over goes into the `notes`.
"""
