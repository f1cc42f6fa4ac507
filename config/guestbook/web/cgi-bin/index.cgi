#!/bin/sh
# A POST signs the guestbook, and a GET shows it.
store=http://guestbook:$(cat /run/secrets/password)@store:7000/cgi-bin/table

page() {
    if [ "$REQUEST_METHOD" = POST ]; then
        wget -qO /dev/null --post-data "$(head -c "$CONTENT_LENGTH")" "$store/entries?add" &&
            echo "Thank you"
    else
        echo "$TITLE" && wget -qO- "$store/entries" "$store/summary"
    fi
}

if body=$(page); then
    printf 'Content-Type: text/plain; charset=utf-8\r\n\r\n%s\n' "$body"
else
    printf 'HTTP/1.0 503 Service Unavailable\r\n\r\nThe store does not answer.\n'
fi
