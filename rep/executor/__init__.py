"""Runs a cell's containers: reserves their resources, creates them, runs their steps.

Start at `executor.Executor`, and go on to `node`, which is one container's life. `creation` makes
the container, with what `extensions` add. `transformer` turns a definition into a tree of `steps`.
`registry` stores all of it, so that a restarted cell can carry on.

A "record" is a `container.Container`: what the cell knows. The container itself is the backend's.
An "earlier run" is the cell before its last restart. Log lines call the backend "garden".
"""
