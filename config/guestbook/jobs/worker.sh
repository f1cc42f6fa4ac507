#!/bin/sh
# Keeps the count of entries up to date.
store=http://guestbook:$(cat /run/secrets/password)@store:7000/cgi-bin/table
counted=
while :; do
    if entries=$(wget -qO- "$store/entries") && count=$(echo "$entries" | grep -c .) &&
        [ "$count" != "$counted" ]; then
        wget -qO- --post-data "$count signed so far" "$store/summary?set" && counted=$count
    fi
    sleep 1
done
