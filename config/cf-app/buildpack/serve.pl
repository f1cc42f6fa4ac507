#!/usr/bin/env perl
# serve FILE: answers every request on $PORT with that page, and $SIGNATURE below it.
use strict;
use IO::Socket::INET;

$SIG{CHLD} = 'IGNORE';
my $page = do { local $/; <> } . "<address>$ENV{SIGNATURE}</address>\n";
my $server = IO::Socket::INET->new(LocalPort => $ENV{PORT}, Listen => 64, ReuseAddr => 1) or die $!;
while (my $client = $server->accept) {
    next if fork;
    while (<$client>) { last if /^\r?$/ }
    print $client "HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n",
        "Content-Length: ", length $page, "\r\nConnection: close\r\n\r\n", $page;
    exit;
}
