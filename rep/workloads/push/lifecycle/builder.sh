#!/bin/bash
# Runs buildpacks on the app in /tmp/app, and leaves /tmp/droplet and /tmp/output-cache:
#   builder detect|named KEY...
# The buildpack with that KEY is in /tmp/buildpacks/KEY.
# Each line of /tmp/result is a name and a value in base64. `droplet.py` reads them, so that no YAML
# has to be parsed here. The exit statuses are those of Cloud Foundry's builder.

builder_exports=$(export -p)
PATH=$PATH:/usr/bin:/bin # The manifest may have set one that lacks them.
# CONTAINER_ROOT is empty, except on the backend that runs host processes.
tmp=${CONTAINER_ROOT:-}/tmp
build=$tmp/app cache=$tmp/cache contents=$tmp/contents
mode=$1 && shift
keys=("$@")

report() {
    { printf '%s ' "$1" && base64 | tr -d '\n' && echo; } >>"$tmp/result"
}

report_file() {
    if [[ -f $2 ]]; then report "$1" <"$2"; fi
}

# fail STATUS KEY SCRIPT HOW, where HOW is the script's own status, or "missing".
fail() {
    printf '%s' "$2 $3 $4" | report failed
    exit "$1"
}

# Prints a buildpack's bin/, which may be inside a single top directory.
bin_of() {
    local top=$tmp/buildpacks/$1
    local inner=("$top"/*/bin)
    if [[ ! -d $top/bin && ${#inner[@]} == 1 ]]; then echo "${inner[0]}"; else echo "$top/bin"; fi
}

# Runs a program with the app's own variables, even those whose names this script uses.
cleanly() (
    eval "$builder_exports"
    exec "$@"
)

# run STATUS KEY SCRIPT ARGUMENT...: runs a buildpack's script, or fails with STATUS.
run() {
    local script
    script=$(bin_of "$2")/$3
    [[ -e $script ]] || fail "$1" "$2" "$3" missing
    cleanly "$script" "${@:4}" || fail "$1" "$2" "$3" $?
}

detect() {
    local key said
    for key in "${keys[@]}"; do
        if said=$(cleanly "$(bin_of "$key")/detect" "$build"); then
            printf '%s' "$said" | report detect
            keys=("$key")
            return
        fi
    done
    exit 222
}

# Keeps only the caches of the buildpacks that are about to run.
prepare_cache() {
    local entry
    mkdir -p "$cache/final" || exit
    for entry in "$cache"/* "$cache"/.[!.]*; do
        [[ " final ${keys[*]:0:last} " == *" ${entry##*/} "* ]] || rm -rf "$entry"
    done
}

deps_index() {
    local count=${#keys[@]}
    printf '%0*d' "${#count}" "$1"
}

supply_all_but_the_last() {
    local i key
    for key in "${keys[@]:0:last}"; do
        [[ -e $(bin_of "$key")/supply ]] || fail 225 "$key" supply missing
    done
    for ((i = 0; i < last; i++)); do
        mkdir -p "$cache/${keys[i]}"
        run 225 "${keys[i]}" supply "$build" "$cache/${keys[i]}" "$contents/deps" "$(deps_index $i)"
    done
}

finalize() {
    local key=${keys[last]} index
    index=$(deps_index "$last")
    if [[ -e $(bin_of "$key")/finalize ]]; then
        if [[ -e $(bin_of "$key")/supply ]]; then
            run 223 "$key" supply "$build" "$cache/final" "$contents/deps" "$index"
        fi
        run 223 "$key" finalize "$build" "$cache/final" "$contents/deps" "$index" "$contents/profile.d"
        return
    fi
    if ((last > 0)); then
        echo "Warning: the last buildpack has no bin/finalize, so it cannot use what the others supplied." >&2
    fi
    rm -rf "$contents/deps/$index"
    run 223 "$key" compile "$build" "$cache/final"
}

report_processes() {
    local i
    if [[ ! -e $contents/deps/$(deps_index "$last")/launch.yml ]]; then
        run 224 "${keys[last]}" release "$build" >"$tmp/release.yml"
        report_file release "$tmp/release.yml"
    fi
    for ((i = 0; i <= last; i++)); do
        report_file "config.$i" "$contents/deps/$(deps_index $i)/config.yml"
        report_file "launch.$i" "$contents/deps/$(deps_index $i)/launch.yml"
    done
    report_file procfile "$build/Procfile"
}

: >"$tmp/result" || exit
if [[ $mode == detect ]]; then detect; fi
last=$((${#keys[@]} - 1))
printf '%s' "${keys[*]}" | report keys
prepare_cache
mkdir -m 700 "$contents" && mkdir "$contents"/{logs,profile.d,tmp} || exit
for ((n = 0; n <= last; n++)); do mkdir -p "$contents/deps/$(deps_index $n)" || exit; done

supply_all_but_the_last
finalize
report_processes

# Neither archive leaves this machine, so speed counts for more than size.
set -e -o pipefail
mv "$build" "$contents/app"
tar -cf - -C "$contents" . | gzip -1 >"$tmp/droplet"
tar -cf - -C "$cache" . | gzip -1 >"$tmp/output-cache"
