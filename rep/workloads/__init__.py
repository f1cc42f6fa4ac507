"""Turns a user's workload file, or the flags of `rep run`, into Diego's definition of the work.

A workload is a task, which runs once, or an LRP (long-running process), which is kept running.
Start at `workload.read_workloads`, which reads a file. `definition.definition_of` then fills in
the defaults, and asks a `resolver.Resolver` for what only the cluster knows.
"""
