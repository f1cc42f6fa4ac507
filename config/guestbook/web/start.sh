#!/bin/sh
# Answers / with cgi-bin/index.cgi.
exec httpd -f -p "$PORT"
