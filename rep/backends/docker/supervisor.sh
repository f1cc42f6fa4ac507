# shellcheck shell=busybox disable=SC3045 # busybox has `read -d`, `-n` and `-t`.
#
# Runs as root in every container, under the toolbox's shell, and starts the workload's
# processes. Unlike `docker exec`, it can signal them, and their output and status outlive
# the agent. `link.py` is the other end, and `relay.sh` the part that handles output.
#
# COMMANDS arrive on stdin, one to a line: LENGTH TOKEN VERB ARGUMENTS. LENGTH counts what
# follows it, so a line that a dying agent cut short is dropped. TOKEN is random. Each command
# is answered from `TOKEN begun` to `TOKEN done`, and may be sent again without harm.
#
#   start ID SCRIPT      Starts a process, which is known by this command's TOKEN from then
#                        on, unless ID is taken. Answers `done PROCESS`, the token that has ID.
#                        SCRIPT defines what to run; see `launch`.
#   check ID SCRIPT      The same for a health check, which never gets the console; see `init`.
#   report PROCESS       Repeats the process's latest `started`, `failed` or `exit` record.
#   send PROCESS N AT    Sends output; see `relay.sh`. This answer alone goes to stderr.
#   signal PROCESS N     Signals the process's group, unless it has ended. Its `exit` then waits
#                        for all that got the signal.
#   forget PROCESS ID    Removes the process's files and frees ID.
#   stage SCRIPT         Keeps SCRIPT for a `session`, which is known by this command's TOKEN.
#   interrupt SESSION N  Signals all of a session's processes, but for the shell that reports.
#   hangup SESSION       Kills what is left of a session, and removes its files.
#   show FILES...        Answers with a `line TEXT` record for each line of each file.
#
# RECORDS leave on stdout: TOKEN KIND FIELDS. Each is one write of less than PIPE_BUF, so
# writers never interleave. Besides the answers:
#
#   started
#   failed REASON        It did not start, or the shell that waited for it was killed. The
#                        agent fills in {path} and {dir}, so that no user's text is in a record.
#   more                 There is output to `send`.
#   cut STREAM           The stream's relay has died, so the rest of it is lost.
#   exit STATUS OUT ERR  The process's own output is in the spool. OUT and ERR are `whole`, or
#                        `cut` if the stream's end is lost.
#
# The engine keeps no log, so a record is lost unless the agent is attached. The files in $run
# are the authority on a process's state. They go when the container dies, so $spool/id-ID has
# a copy of the process's `started` or `exit` record.
#
# The workload may hold every pid, and a failed fork ends a shell unless it is inside
# `command eval`. Only starting and `forget` depend on a fork. Applets are always called through
# $busybox, because some builds prefer them to PATH and others do not. No shell here reads after
# a signal that it traps: in busybox 1.38, that `read` never returns.

busybox=/.rep/busybox
run=/.rep/run # a tmpfs that only root can enter
spool=/.rep/disk/spool
no_fork="cannot fork: the container has too many processes"

# Sleeps without a fork: nothing can ever be read from stdout.
pause() { read -r -t "$1" _ <&1; }

# The container's first process. It reaps orphans while it waits for `serve`.
#
# Images link their log files to /proc/1/fd/1 and 2. So those are two pipes, the CONSOLE, which
# serve as the stdout and stderr of one process at a time. They are held for reading and never
# read, so that a relay still sees their end. $1 is the number of segments that a spool may hold.
init() {
    # A container that somebody restarts has lost its processes, and must not run them again.
    [ ! -e /.rep/disk/booted ] || exit
    true >/.rep/disk/booted
    echo "$1" >"$run/kept-segments"
    $busybox mkdir -p -m 700 "$spool"
    $busybox mkfifo -m 666 "$run/console.stdout" "$run/console.stderr" || exit
    exec 4>&1 5<>"$run/console.stdout" 6<>"$run/console.stderr"
    exec 1<"$run/console.stdout" 2<"$run/console.stderr" 5>&- 6>&-
    (
        exec >&4 2>/dev/null 4>&-
        serve
    )
    exit
}

serve() {
    default_nofile
    while :; do
        # Stdin ends only if the engine drops it, which is no reason to end the workload.
        read -r length line || pause 1
        [ "$length" = "${#line}" ] || continue
        token=${line%% *} line=${line#* }
        verb=${line%% *} line=${line#* }
        answer=
        # shellcheck disable=SC2086 # Only a script can hold a space or a pattern.
        [ "$verb" != send ] || { send $line >&3; continue; }
        echo "$token begun"
        # shellcheck disable=SC2086
        case $verb in
        start | check) start "${line%% *}" "${line#* }" ;;
        stage) echo "$line" >"$run/$token.start" ;;
        report | signal | forget | show | interrupt | hangup) "$verb" $line ;;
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
    [ "$verb" = check ] || ! console_is_free || echo "$process" >"$run/console"
    # The second setsid forks. With `&`, the workload would inherit an ignored INT and QUIT.
    command eval '$busybox setsid $busybox setsid $busybox sh "$0" launch "$process" "$verb" 3>&-' \
        </dev/null || end failed "$no_fork"
}

console_is_free() {
    [ ! -s "$run/console.stdout.relay" ] && [ ! -s "$run/console.stderr.relay" ] || return
    ! read -r owner <"$run/console" || [ -e "$run/$owner.end" ] || [ ! -e "$run/$owner.id" ]
}

# Sets $process, and the prefixes of its files and of its pipes.
locate() {
    process=$1 files=$run/$1 pipes=$run/$1
    # shellcheck disable=SC2034
    ! read -r owner <"$run/console" || [ "$owner" != "$1" ] || pipes=$run/console
}

report() {
    locate "$1"
    if read -r pid <"$run/$process.launcher" && ! kill -0 "$pid"; then
        end failed "the process's supervisor was killed"
    fi
    if read -r record <"$run/$process.end"; then
        echo "$process $record"
    elif [ -s "$run/$process.pid" ]; then
        echo "$process started"
        report_dead_relays
    fi
}

signal() {
    [ ! -e "$run/$1.end" ] && [ ! -e "$run/$1.$token" ] && read -r pid <"$run/$1.pid" || return
    echo "$2" >"$run/$1.$token"
    members group "$pid" >>"$run/$1.signalled"
    # For an instant after `started`, the process has no group of its own.
    kill "-$2" "-$pid" || kill "-$2" "$pid"
}

forget() {
    read -r pid <"$run/id-$2" && [ "$pid" = "$1" ] || return
    command eval '$busybox rm -f "$run/id-$2" "$run/$1".* "$spool/id-$2" "$spool/$1".*'
}

interrupt() {
    [ ! -e "$run/$1.$token" ] && read -r leader <"$run/$1.pid" || return
    members session "$leader" >"$run/$1.$token"
    while read -r pid _; do [ "$pid" = "$leader" ] || kill "-$2" "$pid"; done <"$run/$1.$token"
}

hangup() {
    if read -r leader <"$run/$1.pid"; then
        members session "$leader" >"$run/$1.members"
        while read -r _ group; do kill -KILL "-$group"; done <"$run/$1.members"
    fi
    command eval '$busybox rm -f "$run/$1".*'
}

# Prints the pid and the group of each process whose $1, `group` or `session`, is $2.
members() {
    for stat in /proc/[0-9]*/stat; do
        read -r text <"$stat" || continue
        member=${text%% *}
        # After the name come the state, the parent, the group and the session.
        text=${text##*) } && text=${text#* * }
        group=${text%% *}
        [ "$1" = group ] || text=${text#* }
        [ "${text%% *}" != "$2" ] || echo "$member $group"
    done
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
    echo "$*" >"$run/$process.end"
    announce "$*"
}

announce() {
    read -r id <"$run/$process.id" && echo "$process $1" 1<>"$spool/id-$id"
    echo "$process $1"
}

# Starts $process and waits for it. Its `start` gave the variables read here, and the functions
# `with_env` and `with_args`, which each append their words to a command and run it.
launch() {
    locate "$1"
    echo $$ >"$files.launcher"
    # Another process has the console. Its relays must last as long as this one may write there.
    [ "$2" = check ] || [ "$pipes" != "$files" ] ||
        exec 7>"$run/console.stdout" 8>"$run/console.stderr"
    trap 'end failed "$no_fork"' EXIT
    load
    # shellcheck disable=SC2086
    set -- $become
    if ! find_program "$@"; then
        end failed "${program:-$no_fork}"
        exit
    fi

    start_relays || exit
    (
        read -r pid _ </proc/self/stat
        echo "$pid" >"$files.pid"
        announce started
        echo 1000 >/proc/self/oom_score_adj # The memory limit is to kill the workload, not us.
        exec >&3 2>&4 3>&- 4>&- 5>&- 7>&- 8>&-
        cd -P "$dir" || exit
        [ -z "$nofile" ] || ulimit -n "$nofile"
        with_env execute "$@" env -i --
    )
    status=$?
    # A shell dies of a signal at once, and leaves its child to finish.
    [ ! -s "$files.signalled" ] || while read -r pid group; do
        while kill -0 "$pid" && kill -0 "-$group"; do pause 0.02; done
    done <"$files.signalled"
    exec 7>&- 8>&-
    drain_relays
    # shellcheck disable=SC2154
    end exit "$status" "$states"
}

# Reads the script of $process.
load() {
    uid='' become='' nofile='' dir='' fallback_dir='' path='' name='' word='' window=''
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
    # shellcheck disable=SC2086
    set -- $become
    find_program "$@" || { echo "${program:-$no_fork}" && exit; }
    exec 4<&0
    if [ -t 0 ]; then
        $busybox chown "$uid" /proc/$$/fd/0
        # shellcheck disable=SC2086
        [ -z "$window" ] || $busybox stty $window
    else
        $busybox chmod 666 /proc/$$/fd/1 /proc/$$/fd/3 # So that any user can open /dev/stdout.
        $busybox mkfifo -m 666 "$files.stdin" || exit
        {
            trap '' HUP TERM USR1 USR2 # Or a stop signal would look like the end of the input.
            while read -r size && [ "$size" -gt 0 ]; do
                $busybox dd bs="$size" count=1 iflag=fullblock || exit
            done
        } <&4 >"$files.stdin" 3>&- &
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

# Engines give anything from 1,024 open files to a billion, and both extremes break programs.
default_nofile() { ulimit -Sn 1048576 || ulimit -Sn "$(ulimit -Hn)"; }

[ "$1" = launch ] || exec 3>&2
"$@" 2>/dev/null
