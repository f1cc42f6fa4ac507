# shellcheck shell=busybox disable=SC2154,SC3045 # `supervisor.sh` follows, and sets the variables.
#
# The part of the supervisor that keeps a process's output on disk until the agent has it.
# `spool.py` is the other end.
#
# Two RELAYS, one for each stream, move what the process writes into its SPOOL: the files
# $spool/PROCESS.N, called segments, of about 1 MiB each. The relays take turns, in the order in
# which their pipes wake them. A turn appends one piece, which is all that the pipe holds:
#
#   DATA \036 PROCESS STREAM OFFSET \n
#
# OFFSET is that of the \036 in the segment, so output that imitates the mark is not taken for it.
# A segment is finished once a later one exists. Output is lost where a segment's number is left
# out, or where a finished segment ends within a piece.
#
#   $files.turn            The newest segment, its size, and the stream that wrote last
#   $files.told            Not empty from a `more` record until the agent next reads
#   $files.ended           The process has ended
#   $files.STREAM.drained  All that it wrote to the stream is in the spool: `whole` or `cut`
#   $pipes.STREAM.relay    The relay's pid, until it has seen the end of its pipe
#   $spool/PROCESS.newest  The newest segment, for whoever reads a dead container

segment_bytes=1048576
reread_segments=4 # An agent that is killed may not have stored the last that it read.

# Sends the agent what segment $2 of process $1 holds from offset $3 on. The answer is `sent`,
# `missing` or `unsent`, the number of the next segment and that of the newest. Other commands
# wait meanwhile, so that answers never interleave; the engine's buffers hold a whole segment.
send() {
    [ ! -e "$run/$1.told" ] || true >"$run/$1.told"
    trim "$1" $(($2 - reread_segments))
    next=$2 newest=$2 answer=missing
    for file in "$spool/$1".[0-9]*; do
        n=${file##*.}
        [ "$n" -gt "$2" ] || continue
        [ "$next" != "$2" ] && [ "$n" -gt "$next" ] || next=$n
        [ "$n" -lt "$newest" ] || newest=$n
    done
    printf '\n%s begun\n' "$token"
    if [ -e "$spool/$1.$2" ]; then
        command eval '$busybox dd if="$spool/$1.$2" bs=256k iflag=skip_bytes skip="$3"' &&
            answer=sent || answer=unsent
    fi
    printf '\n%s done %s\n' "$token" "$answer $next $newest"
}

# Removes the segments of process $1 that come before number $2.
trim() {
    [ "$2" -gt 0 ] || return
    for file in "$spool/$1".[0-9]*; do
        [ ! "${file##*.}" -lt "$2" ] || command eval '$busybox rm -f "$file"'
    done
}

# Starts the relays of $process. Descriptors 3 and 4 are then its stdout and stderr.
start_relays() {
    # Writable by all, so that any user can open /dev/stdout.
    $busybox mkfifo -m 666 "$files.stdout" "$files.stderr" "$files.lock" || return
    exec 5<>"$files.lock"
    printf . >&5
    echo 0 0 >"$files.turn"
    start_relay stdout stderr
    stdout_relay=$!
    exec 3>&4
    start_relay stderr stdout
    stderr_relay=$!
}

start_relay() {
    # shellcheck disable=SC2094 # Opened both ways first, so that neither other open waits.
    exec 4<>"$pipes.$1" 6<"$pipes.$1" 4>"$pipes.$1"
    { exec <&6 3>&- 4>&- 6<&- 7>&- 8>&- && relay "$@"; } &
    echo $! >"$pipes.$1.relay"
    exec 6<&-
}

# Waits until all that the ended process wrote is in the spool. Sets $states, for its `exit`.
drain_relays() {
    true >"$files.ended"
    exec 3>&- 4>&-
    drain stdout "$stdout_relay" "$stderr_relay"
    states=$state
    drain stderr "$stderr_relay" "$stdout_relay"
    states="$states $state"
}

# Moves stdin to the spool as stream $1, for as long as anyone can write to it. $2 is the other.
#
# Once the process has ended and its output is in the spool, the relay tells `drain`.
# Mostly the pipe's end shows it so. A child may hold the pipe open, so it also looks for the
# file `ended` now and then.
relay() {
    stream=$1 other=$2 state=whole drained='' quiet=0 streak=0
    while :; do
        ended=''
        [ ! -e "$files.ended" ] || ended=1
        # The shell waits for the first byte itself, so a quiet process costs no fork.
        if [ -n "$drained" ] || read -r -t 0 _; then
            IFS= read -r -d '' -n 1 byte || break
        elif [ -n "$ended" ] && note_drained; then
            continue
        else
            [ $((quiet += 1)) -gt 20 ] && seconds=1 || seconds=0.05
            IFS= read -r -d '' -n 1 -t "$seconds" byte || { streak=0 && continue; }
        fi
        quiet=0
        if [ -e "$files.start" ]; then take_turn; else empty_pipe >/dev/null; fi
        [ -z "$ended" ] || note_drained
    done
    true >"$pipes.$stream.relay"
    note_drained
    # A child may have gone on writing after its parent was forgotten.
    [ -e "$files.start" ] || exec $busybox rm -f "$files".* "$spool/$process".*
}

# Appends $byte and all that the pipe holds. Descriptor 5 is a pipe with one byte in it: whoever
# has taken that byte has the turn.
take_turn() {
    abandoned=''
    until read -r -n 1 -t 1 _ <&5; do
        read -r pid <"$pipes.$other.relay" && kill -0 "$pid" && continue
        abandoned=1
        break
    done
    read -r segment size last <"$files.turn"
    [ -z "$abandoned" ] || next_segment 2
    # After a streak of small pieces, let a stream's lines pile up, rather than fork for each.
    [ "$last" = "$stream" ] || streak=0
    [ $((streak += 1)) -lt 50 ] || pause 0.005
    before=$size
    if append >>"$spool/$process.$segment"; then
        state=whole last=$stream
        [ $((size - before)) -lt 4096 ] || streak=0
        [ "$size" -lt "$segment_bytes" ] || next_segment 1
    else # The disk is full. The workload is not held up for that.
        [ "$last" = lost ] && [ ! -s "$spool/$process.$segment" ] || next_segment 2
        state=cut last=lost
        empty_pipe >/dev/null
    fi
    echo "$segment $size $last" >"$files.turn"
    printf . >&5
    # One record is enough until the agent reads, so an agent that is stopped holds nothing up.
    [ -s "$files.told" ] || { echo >"$files.told" && echo "$process more"; }
}

append() {
    printf %c "$byte" && empty_pipe && read -r _ size </proc/self/fdinfo/1 &&
        printf '\036%s %s %s\n' "$process" "$stream" "$size"
}

# Prints all that the pipe holds. If no fork is to be had, the shell does it, a byte at a time.
empty_pipe() {
    read -r -t 0 _ || return 0
    command eval '$busybox dd bs=1048576 count=1'
    status=$? n=0
    [ $status = 2 ] || return $status
    while [ $((n += 1)) -le 65536 ] && read -r -t 0 _ && IFS= read -r -d '' -n 1 byte; do
        printf %c "$byte" || return
    done
}

# Goes on to the segment that is $1 further. With 2 it leaves a number out, to mark a loss.
next_segment() {
    # Pages that wait to be written count against the container's memory, so few may pile up.
    [ ! -e "$spool/$process.$((segment - reread_segments - 4))" ] ||
        command eval '$busybox dd count=0 of="$spool/$process.$segment" conv=notrunc,fsync'
    segment=$((segment + $1)) size=0
    echo "$segment" 1<>"$spool/$process.newest"
    read -r kept <"$run/kept-segments" && trim "$process" $((segment - kept))
}

note_drained() {
    [ -n "$drained" ] || [ ! -e "$files.start" ] || echo "$state" >"$files.$stream.drained" || return
    drained=1
}

# Waits for $2, the relay of stream $1, and sets $state. That one may be waiting for relay $3.
# It waits for minutes, because a disk can stall.
drain() {
    tries=0
    until read -r state <"$files.$1.drained"; do
        kill -CONT "$3"
        if [ $((tries += 1)) -gt 150000 ] || ! kill -CONT "$2"; then
            read -r state <"$files.$1.drained" || state="cut"
            return
        fi
        pause 0.002
    done
}

# Tells of each relay of $process that has died. Its pipe is emptied, or the process would hang.
report_dead_relays() {
    for stream in stdout stderr; do
        if ! read -r pid <"$pipes.$stream.relay" || kill -0 "$pid"; then continue; fi
        [ -s "$files.$stream.drained" ] ||
            command eval '$busybox cat "$pipes.$stream" >/dev/null 3>&- &'
        echo cut >"$files.$stream.drained"
        echo "$process cut $stream"
    done
}

