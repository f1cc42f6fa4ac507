"""Turns a zip, tar or tgz that nobody vouches for into a tar or a directory that is safe to use.

The readers are our own because `tarfile` and `zipfile` keep every member in memory, read headers
of any size, and cannot be interrupted; `tarfile` also takes a truncated archive for a whole one.
"""
