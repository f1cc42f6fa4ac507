"""Container runtimes behind one protocol: docker, process and sim."""
