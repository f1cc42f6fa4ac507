#!/bin/bash
# Runs a command in a droplet, after the droplet's profile scripts:
#   launcher [--announce] [--dir DIRECTORY] PROGRAM [ARGUMENT...]
# Without --announce, stdin and stdout are the command's alone.
# The profile scripts share this shell, so its own variables have a prefix.
# shellcheck disable=SC1090,SC1091

launcher_announce='' launcher_dir=''
if [[ $1 == --announce ]]; then launcher_announce=1 && shift; fi
if [[ $1 == --dir ]]; then launcher_dir=$2 && shift 2; fi
launcher_command=("$@")

# CONTAINER_ROOT is empty, except on the backend that runs host processes.
export HOME=${CONTAINER_ROOT:-}/home/vcap/app
export TMPDIR=${HOME%/*}/tmp DEPS_DIR=${HOME%/*}/deps
cd "$HOME" || exit

if [[ $launcher_announce ]]; then
    echo "Invoking pre-start scripts."
else
    exec 98<&0 99>&1 </dev/null >&2
fi

for launcher_script in ../profile.d/*; do
    if [[ -f $launcher_script ]]; then source "$launcher_script"; fi
done
for launcher_script in .profile.d/*; do
    if [[ -f $launcher_script ]]; then source "$launcher_script"; fi
done
if [[ -f .profile ]]; then source ./.profile; fi

if [[ $launcher_announce ]]; then
    echo "Invoking start command."
else
    exec <&98 >&99 98<&- 99>&-
fi
if [[ $launcher_dir ]]; then cd "$launcher_dir" || exit; fi
exec -- "${launcher_command[@]}"
