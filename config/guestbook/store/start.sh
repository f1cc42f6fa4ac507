#!/bin/sh
# Serves cgi-bin/table to whoever has the password.
echo "/:guestbook:$(cat /run/secrets/password)" > /tmp/httpd.conf
exec httpd -f -p "$PORT" -c /tmp/httpd.conf
