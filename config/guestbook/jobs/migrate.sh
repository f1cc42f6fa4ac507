#!/bin/sh
# Makes the tables. It is safe to run again.
store=http://guestbook:$(cat /run/secrets/password)@store:7000/cgi-bin/table
for table in entries summary; do
    wget -qO /dev/null "$store/$table?create" || exit
    echo "table $table is ready"
done
