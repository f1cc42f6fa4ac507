"""What containers print, from the executor to its readers.

Start at `envelope`, which is one piece of output. `store` keeps the newest of each container's,
and `stream` hands it to readers. `loggregator` sends it on, with the metrics that a `meter` takes.
"""
