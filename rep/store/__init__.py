"""Keeps tables of records on disk, so that they outlive the process.

Start with `protocol`, the interface. `disk` implements it with a background writer, over the SQLite
database in `file` and the spare disk space in `reserve`. `null` is a store that keeps nothing.
"""
