"""What the engine is asked to create."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from rep.backends.docker import toolbox
from rep.backends.docker.engine import Json
from rep.backends.protocol import ContainerSpec

ADDRESS_LABEL = "rep.host-address"
VOLUMES_LABEL = "rep.image-volumes"
VARIABLES_LABEL = "rep.image-variables"
SUPERVISOR_LABEL = "rep.supervisor"
SUPERVISOR_VARIABLE = "REP_SUPERVISOR"

SUPERVISOR = "".join(
    files(__package__).joinpath(name).read_text("ascii") for name in ("relay.sh", "supervisor.sh")
)
SUPERVISOR_VERSION = 2
"""The version of the protocol in `supervisor.sh`. A container with no label has version 1."""

SUPERVISOR_MEMORY_BYTES = 8 * 2**20
LEAST_MEMORY_BYTES = 32 * 2**20
"""On cgroup v2, runc itself may take 17 MB of it while it starts the container."""
SUPERVISOR_PIDS = 16
"""Two, and three for each process; the rest is for the forks that relay output."""

LEAST_SPOOL_MIB, MOST_SPOOL_MIB = 64, 1024
"""Between these, as much output may wait for the agent as the container may write to its disk."""

_MAX_PIDS = 2**22
_CPU_SHARES = (2, 2**18)

DISK_DIR = toolbox.DISK_DIR
"""The supervisor's files on disk. It is in a volume, so it is no part of the container's size."""

# The script travels in a variable and runs from a file, which keeps it out of `ps`.
_RUN_DIR = toolbox.RUN_DIR
COMMAND_PIPE = f"{_RUN_DIR}/commands"
"""The supervisor's stdin under Podman, which closes the real one when its first writer leaves."""
_BOOT_ON_PIPE = f"$0 mkfifo {COMMAND_PIPE} && exec <>{COMMAND_PIPE}; "
_BOOT = (
    '[ -d "$1" ] || $0 mkdir -p -- "$1" 2>/dev/null; '  # An image's WORKDIR, as `docker run` does.
    f'echo "${SUPERVISOR_VARIABLE}" >{_RUN_DIR}/supervisor && '
    f"exec $0 env -i $0 sh {_RUN_DIR}/supervisor init $2"
)


def container_config(
    spec: ContainerSpec,
    *,
    image: Json,
    mounts: Sequence[Json],
    labels: Mapping[str, str],
    publish_address: str,
    podman: bool,
) -> dict[str, Any]:
    declared = (image.get("Config") or {}).get("Volumes") or ()
    volumes = sorted({f"/{path.strip('/')}" for path in declared} - {m["Target"] for m in mounts})
    environment = (image.get("Config") or {}).get("Env") or ()
    memory_bytes = max(spec.memory_bytes + SUPERVISOR_MEMORY_BYTES, LEAST_MEMORY_BYTES)
    ports = {f"{port}/tcp": [""] for port in spec.dynamic_ports}
    for fixed in spec.fixed_ports:
        ports.setdefault(f"{fixed.container}/{fixed.protocol}", []).append(str(fixed.host))
    least, most = _CPU_SHARES
    spool_mib = min(max(spec.disk_bytes // 2**20, LEAST_SPOOL_MIB), MOST_SPOOL_MIB)
    spool_mib = spool_mib if spec.disk_bytes else MOST_SPOOL_MIB
    return {
        **_toolbox_command(image["Id"], _BOOT_ON_PIPE + _BOOT if podman else _BOOT),
        "Cmd": [(image.get("Config") or {}).get("WorkingDir") or "/", str(spool_mib)],
        "Env": [f"{SUPERVISOR_VARIABLE}={SUPERVISOR}"],
        "OpenStdin": not podman,
        "StopSignal": "SIGKILL",  # The first process ignores any other.
        "Labels": {
            **labels,
            ADDRESS_LABEL: publish_address,
            VOLUMES_LABEL: json.dumps(volumes),
            VARIABLES_LABEL: json.dumps([entry.partition("=")[0] for entry in environment]),
            SUPERVISOR_LABEL: str(SUPERVISOR_VERSION),
        },
        "ExposedPorts": {port: {} for port in ports},
        "HostConfig": {
            "Privileged": spec.privileged,
            "CapDrop": ["NET_RAW"] if spec.egress else [],  # A packet socket passes any firewall.
            "Memory": memory_bytes,
            "MemorySwap": memory_bytes,
            "CpuShares": spec.cpu_shares and min(max(spec.cpu_shares, least), most),
            "PidsLimit": min(spec.max_pids + SUPERVISOR_PIDS, _MAX_PIDS),
            "CgroupnsMode": "private",  # Puts the container's own OOM counter at a known path.
            "PortBindings": {
                port: [{"HostIp": publish_address, "HostPort": host} for host in hosts]
                for port, hosts in ports.items()
            },
            # With this set, the engine's DNS keeps a name without a dot to itself.
            "DnsOptions": ["ndots:0"] if spec.naming else None,
            "Tmpfs": {_RUN_DIR: "mode=700"},
            # Declaring the image's volumes is the only way to label them.
            "Mounts": [*mounts, *(volume(path, labels, seeded=True) for path in volumes)],
            "LogConfig": {"Type": "none"},
        },
    }


def scratch_config(image: str, script: str, mounts: Sequence[Json] = ()) -> dict[str, Any]:
    """A small container that runs one script in the toolbox's shell, or never starts."""
    return {
        **_toolbox_command(image, script),
        "NetworkDisabled": True,
        "HostConfig": {
            "Memory": 64 * 2**20,
            "PidsLimit": 32,
            "Mounts": mounts,
            "LogConfig": {"Type": "json-file"},  # The one driver that every engine can read back.
        },
    }


def bind(source: str, target: str, *, writable: bool = False) -> Json:
    return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": not writable}


def volume(target: str, labels: Mapping[str, str], *, seeded: bool = False) -> Json:
    """An anonymous volume. It goes with its container, and does not count in its size."""
    options = {"NoCopy": not seeded, "Labels": labels}
    return {"Type": "volume", "Target": target, "VolumeOptions": options}


def _toolbox_command(image: str, script: str) -> dict[str, Any]:
    return {
        "Image": image,
        "Entrypoint": [toolbox.BUSYBOX, "sh", "-c", script, toolbox.BUSYBOX],
        "User": "0:0",
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
    }
