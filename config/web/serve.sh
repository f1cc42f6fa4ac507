#!/bin/sh
# Serves this directory. Only the process backend sets CONTAINER_ROOT, and a host has no busybox.
echo "instance $INSTANCE_INDEX" > instance.txt
[ -z "$CONTAINER_ROOT" ] || exec python3 -m http.server --bind 127.0.0.1 "$PORT"
exec httpd -f -v -p "$PORT"
