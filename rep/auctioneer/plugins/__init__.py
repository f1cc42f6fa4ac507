"""Users' filter, score and balance plug-ins, each file in a process of its own.

Start at `runner`, which calls them during an auction. `registry` finds and loads them. `worker`
manages one file's process, which runs `host`. `sync` keeps that process's copy of the cluster up to
date, and `answers` checks what comes back.
"""
