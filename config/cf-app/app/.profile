# Runs before every process, task and `rep exec`.
export SIGNATURE="$GREETING from instance ${CF_INSTANCE_INDEX:-none}"
