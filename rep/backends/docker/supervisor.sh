# shellcheck shell=busybox disable=SC3045 # busybox has `read -d`, `-n` and `-t`.
#
# Runs as root in every container, under the toolbox's shell, and starts the workload's
# processes. Unlike `docker exec`, it can signal them, and their output and status outlive
# the agent. `link.py` is the other end.
#
# COMMANDS arrive on stdin, one to a line: LENGTH TOKEN VERB ARGUMENTS. LENGTH counts what
# follows it, so a line that a dying agent cut short is dropped. TOKEN is random. Each command
# is answered by `TOKEN done`, and may be sent again without harm.
#
#   start ID SCRIPT      Starts a process, which is known by this command's TOKEN from then
#                        on, unless ID is taken. Answers `done PROCESS`, the token that has ID.
#                        SCRIPT defines what to run; see `launch`.
#   report PROCESS       Repeats the process's latest `started`, `failed` or `exit` record.
#   signal PROCESS NAME  Signals the process's group, unless it has ended.
#   forget PROCESS ID    Removes the process's files and frees ID.
#   stage SCRIPT         Keeps SCRIPT for a `session`, which is known by this command's TOKEN.
#   hangup SESSION       Kills what is left of a session, and removes its files.
#   show FILES...        Answers with a `line TEXT` record for each line of each file.
#
# RECORDS leave on stdout, that is, through the container's log: TOKEN KIND FIELDS. Each is one
# write of less than PIPE_BUF, so writers never interleave. Besides the answers:
#
#   named ID             Precedes `failed` and `exit`, for whoever reads a dead container's log.
#   forgotten
#   started
#   failed REASON        It did not start, or the shell that waited for it was killed. The
#                        agent fills in {path} and {dir}, so that no user's text is in a record.
#   stdout N DATA        The Nth piece of the stream, from 1. DATA is base64, or `#` and one
#   stderr N DATA        byte in decimal, so no output can pass for a record.
#   cut STREAM           The stream's relay has died, so the rest of it is lost.
#   exit STATUS OUT ERR  Follows the process's own output, of OUT and ERR pieces. `cut` stands
#                        for a number that is not known.
#
# The log can be rotated away, so the files in $run are the authority on a process's state.
#
# The workload may hold every pid, and a failed fork ends a shell unless it is inside
# `command eval`. Only `start` and `forget` depend on a fork. Applets are always called through
# $busybox, because some builds prefer them to PATH and others do not. No shell here reads after
# a signal that it traps: in busybox 1.38, that `read` never returns.

busybox=/.rep/busybox
run=/.rep/run # a tmpfs that only root can enter
no_fork="cannot fork: the container has too many processes"

# Sleeps without a fork: nothing can ever be read from stdout.
pause() { read -r -t "$1" _ <&1; }

serve() {
    # A container that somebody restarts has lost its processes, and must not run them again.
    [ ! -e /.rep/booted ] || exit
    true >/.rep/booted
    default_nofile
    while :; do
        # Stdin ends only if the engine drops it, which is no reason to end the workload.
        read -r length line || pause 1
        [ "$length" = "${#line}" ] || continue
        token=${line%% *} line=${line#* }
        verb=${line%% *} line=${line#* }
        answer=
        # shellcheck disable=SC2086 # Only a script can hold a space or a pattern.
        case $verb in
        start) start "${line%% *}" "${line#* }" ;;
        stage) echo "$line" >"$run/$token.start" ;;
        report | signal | forget | show | hangup) "$verb" $line ;;
        esac
        echo "$token done $answer"
    done
}

start() {
    read -r answer <"$run/id-$1" && return
    answer=$token process=$token
    echo "$process" >"$run/id-$1"
    echo "$1" >"$run/$process.id"
    echo "$2" >"$run/$process.start"
    # The second setsid forks. With `&`, the workload would inherit an ignored INT and QUIT.
    command eval '$busybox setsid $busybox setsid $busybox sh "$0" launch "$process"' </dev/null ||
        end failed "$no_fork"
}

report() {
    process=$1
    if read -r pid <"$run/$process.launcher" && ! kill -0 "$pid"; then
        end failed "the process's supervisor was killed"
    fi
    if read -r record <"$run/$process.end"; then
        echo "$process $record"
    elif [ -s "$run/$process.pid" ]; then
        echo "$process started"
        for stream in stdout stderr; do
            if read -r pid <"$run/$process.$stream.relay" && ! kill -0 "$pid"; then
                [ -s "$run/$process.$stream.pieces" ] || echo "$process cut $stream"
            fi
        done
    fi
}

signal() {
    [ ! -e "$run/$1.end" ] && [ ! -e "$run/$1.$token" ] && read -r pid <"$run/$1.pid" || return
    echo "$2" >"$run/$1.$token"
    # For an instant after `started`, the process has no group of its own.
    kill "-$2" "-$pid" || kill "-$2" "$pid"
}

forget() {
    read -r pid <"$run/id-$2" && [ "$pid" = "$1" ] || return
    command eval '$busybox rm -f "$run/id-$2" "$run/$1".*' && echo "$1 forgotten"
}

hangup() {
    if read -r leader <"$run/$1.pid"; then
        for stat in /proc/[0-9]*/stat; do
            read -r text <"$stat" || continue
            # After the name come the state, the parent, the group and the session.
            text=${text##*) } && text=${text#* * }
            group=${text%% *} && text=${text#* }
            [ "${text%% *}" != "$leader" ] || kill -KILL "-$group"
        done
    fi
    command eval '$busybox rm -f "$run/$1".*'
}

show() {
    for file; do
        [ -f "$file" ] || continue
        while read -r -n 3000 text || [ -n "$text" ]; do
            echo "$token line $text"
        done <"$file"
    done
}

# Records how $process ended, unless that is known already.
end() {
    trap - EXIT
    [ ! -e "$run/$process.end" ] || return
    read -r id <"$run/$process.id" && echo "$process named $id"
    echo "$*" >"$run/$process.end"
    echo "$process $*"
}

# Starts $process and waits for it. Its `start` gave the variables read here, and the functions
# `with_env` and `with_args`, which each append their words to a command and run it.
launch() {
    process=$1 files=$run/$1
    echo $$ >"$files.launcher"
    trap 'end failed "$no_fork"' EXIT
    load
    set -- $busybox nsenter -S "$uid" -G "$gid" $busybox
    if ! find_program "$@"; then
        end failed "${program:-$no_fork}"
        exit
    fi

    # Writable by all, so that any user can open /dev/stdout.
    $busybox mkfifo -m 666 "$files.stdout" "$files.stderr" || exit
    relay stdout <"$files.stdout" &
    stdout_relay=$!
    echo $! >"$files.stdout.relay"
    exec 3>"$files.stdout"
    relay stderr <"$files.stderr" 3>&- &
    stderr_relay=$!
    echo $! >"$files.stderr.relay"
    exec 4>"$files.stderr"
    (
        read -r pid _ </proc/self/stat
        echo "$pid" >"$files.pid"
        echo "$process started"
        echo 1000 >/proc/self/oom_score_adj # The memory limit is to kill the workload, not us.
        exec >&3 2>&4 3>&- 4>&-
        cd -P "$dir" || exit
        [ -z "$nofile" ] || ulimit -n "$nofile"
        with_env execute "$@" env -i --
    )
    status=$?
    true >"$files.ended"
    exec 3>&- 4>&-
    drain stdout "$stdout_relay"
    stdout_pieces=$pieces
    drain stderr "$stderr_relay"
    end exit "$status" "$stdout_pieces" "$pieces"
}

# Reads the script of $process.
load() {
    uid='' gid='' nofile='' dir='' fallback_dir='' path='' name='' word=''
    # shellcheck disable=SC1090
    . "$files.start"
    [ -d "$dir" ] || dir=$fallback_dir
}

# Sets $program to a path, or fails and sets it to the reason. "$@" runs an applet as the user.
find_program() {
    program=$(exec "$@" sh -s resolve "$nofile" "$dir" "$path" "$name" <"$0") || return
    program=${program%.}
}

# Runs a staged script under `docker exec`, with the exec's streams; stderr is descriptor 3.
# Stdout starts with a line, which is empty or says why the program cannot run, and ends with the
# trailer of `execs.py`. Unless it is a terminal, stdin comes in counted chunks, so that it can
# end while the connection stays open.
session() {
    files=$run/$1
    echo $$ >"$files.pid"
    load
    trap 'printf "\036%s%03d" "$word" $?' EXIT
    trap : INT QUIT
    default_nofile
    set -- $busybox nsenter -S "$uid" -G "$gid" $busybox
    find_program "$@" || { echo "${program:-$no_fork}" && exit; }
    exec 4<&0
    if [ -t 0 ]; then
        $busybox chown "$uid" /proc/$$/fd/0
    else
        $busybox mkfifo -m 666 "$files.stdin" || exit
        while read -r size && [ "$size" -gt 0 ]; do
            $busybox dd bs="$size" count=1 iflag=fullblock || exit
        done <&4 >"$files.stdin" 3>&- &
        exec 4<"$files.stdin"
    fi
    echo
    (
        echo 1000 >/proc/self/oom_score_adj
        exec <&4 2>&3 3>&- 4<&-
        cd -P "$dir" || exit
        [ -z "$nofile" ] || ulimit -n "$nofile"
        with_env execute_here "$@" env -i --
    )
}

# `env` keeps names that a shell would drop, but takes a path with `=` in it for a variable.
# So `setsid` comes between it and the program.
execute() { with_args exec "$@" $busybox setsid -- "$program"; }
# The same, but keeps the session and its terminal: with no option, nsenter only executes.
execute_here() { with_args exec "$@" $busybox nsenter -- "$program"; }

# Runs as the workload's user. Prints the program's path and a dot, or fails with a reason.
resolve() {
    nofile=$1 dir=$2 path=$3: name=$4
    refuse() { echo "$1" && exit 1; }
    cd -P "$dir" || refuse "chdir {dir}: no such directory, or permission denied"
    program=$name
    case $name in
    */*) [ -e "$program" ] || refuse "exec: {path}: no such file or directory" ;;
    *)
        until program=${path%%:*} && program=${program:-.}/$name && runnable "$program"; do
            path=${path#*:}
            [ -n "$path" ] || refuse "exec: {path}: executable file not found in \$PATH"
        done
        ;;
    esac
    runnable "$program" || refuse "exec: {path}: permission denied"
    if [ -r "$program" ]; then
        IFS= read -r -n 4 magic <"$program"
        case $magic in
        ?ELF) ;;
        '#!'*)
            IFS= read -r -n 255 first <"$program"
            set -f
            # shellcheck disable=SC2086
            set -- ${first#??}
            runnable "$1" || refuse "exec: {path}: bad interpreter: no such file or directory"
            ;;
        *) refuse "exec: {path}: exec format error" ;;
        esac
    fi
    [ -z "$nofile" ] || (ulimit -n "$nofile") || refuse "nofile $nofile is above the engine's limit"
    echo "$program."
}

runnable() { [ -f "$1" ] && [ -x "$1" ]; }

# Turns stdin into records of stream $1, for as long as anyone can write to it.
#
# Once the process has ended and its output is out, the relay counts the pieces for `drain`.
# Mostly the pipe's end tells it so. A child may hold the pipe open, so it also looks for the
# file `ended` now and then.
relay() {
    n=0 counted='' quiet=0 crept=0
    while :; do
        ended=''
        [ ! -e "$files.ended" ] || ended=1
        # The shell waits for the first byte itself, so a quiet process costs no fork.
        if [ -n "$counted" ] || read -r -t 0 _; then
            IFS= read -r -d '' -n 1 byte || break
        elif [ -n "$ended" ] && count "$1"; then
            continue
        else
            [ $((quiet += 1)) -gt 20 ] && seconds=1 || seconds=0.05
            IFS= read -r -d '' -n 1 -t "$seconds" byte || continue
        fi
        quiet=0
        if pass_on "$1"; then
            [ -z "$ended" ] || count "$1"
        # A byte at a time, it may never catch up with a child. A pipe holds no more than this.
        elif [ -n "$ended" ] && [ $((crept += 1)) -ge 65536 ]; then
            count "$1"
        fi
    done
    count "$1"
    # A child may have gone on writing after its parent was forgotten.
    [ -e "$files.pid" ] || [ ! -e "$files.$1.chunk" ] || exec $busybox rm "$files.$1.chunk"
}

# Writes the records of $byte and of all that the pipe holds. Fails if only $byte got out.
pass_on() {
    command eval 'pieces=$(encode "$files.$1.chunk")'
    status=$?
    if [ $status != 0 ]; then
        printf '%s %s %d #%d\n' "$process" "$1" $((n += 1)) "'$byte"
        # Unless a fork failed, more may have left the pipe. A number left out marks the loss.
        [ $status = 2 ] || n=$((n + 1))
        return 1
    fi
    for piece in $pieces; do
        echo "$process $1 $((n += 1)) $piece"
    done
    # Let a chatty process's lines pile up, rather than fork for each.
    [ -n "$ended" ] || [ "${#pieces}" -gt 4000 ] || pause 0.02 || true
}

# Prints $byte and all that the pipe holds. Exits with 2, as the shell does when it cannot fork,
# only if it has taken nothing.
encode() {
    printf %c "$byte" >"$1" || exit 2
    if read -r -t 0 _; then
        $busybox dd bs=1048576 count=1 >>"$1" || exit 1
    fi
    exec $busybox base64 -w 3800 "$1"
}

count() {
    [ -n "$counted" ] || [ ! -e "$files.pid" ] || echo "$n" >"$files.$1.pieces" || return
    counted=1
}

# Waits until relay $2 has passed on what the ended process wrote, and sets $pieces. It waits
# for minutes, because a relay cannot write while the engine is frozen.
drain() {
    tries=0
    until read -r pieces <"$files.$1.pieces"; do
        if [ $((tries += 1)) -gt 150000 ] || ! kill -CONT "$2"; then
            read -r pieces <"$files.$1.pieces" || pieces="cut"
            return
        fi
        pause 0.002
    done
}

# Engines give anything from 1,024 open files to a billion, and both extremes break programs.
default_nofile() { ulimit -Sn 1048576 || ulimit -Sn "$(ulimit -Hn)"; }

[ "$1" != session ] || exec 3>&2
"$@" 2>/dev/null
