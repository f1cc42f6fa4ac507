#!/bin/sh
# Only the process backend sets CONTAINER_ROOT, and a host has no busybox.
cd public || exit
[ -z "$CONTAINER_ROOT" ] || exec python3 -m http.server --bind 127.0.0.1 "$PORT"
exec httpd -f -v -p "$PORT"
