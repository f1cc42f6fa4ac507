"""Turns an untrusted zip or tar into a tar or a directory that is safe to use.

Start at `convert`. `formats` picks the reader, `read_zip` and `read_tar` give the entries, and
`vet` checks them. The tar reader is our own because `tarfile` keeps every member in memory, reads
headers of any size, cannot be interrupted, and takes a truncated archive for a whole one.
"""
