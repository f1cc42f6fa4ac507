"""Takes a program's shared libraries out of one image, so that it can run in any other."""

import shlex
from pathlib import Path

from rep.backends.docker import config
from rep.backends.docker.engine import Engine
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.remains import first_file
from rep.backends.docker.script import helper_config, run_helper, tar_of
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, Libraries

_PROGRAM_DIR = "/.rep-program"
_LOADER = "rep-ld.so"

# Prints the name and the file of each library, as `ldd` finds them. The loader has no name.
_LIST = f"""
"$program" --version >/dev/null || {{
    [ $? != 127 ] || echo "(it needs an image with glibc)" >&2
    exit 1
}}
LD_TRACE_LOADED_OBJECTS=1 "$program" | while read -r name arrow path _; do
    [ "$arrow" = "=>" ] || {{ path=$name; name={_LOADER}; }}
    case $path in /*) echo "$name $(readlink -f "$path")" ;; esac
done
"""


async def find_libraries(
    engine: Engine, threads: Threads, inventory: Inventory, *, program: Path, image_id: str
) -> Libraries:
    """Tries a program of the agent's machine in an image, as nobody, and copies what it loads."""
    script = f"program={_PROGRAM_DIR}/{shlex.quote(program.name)}{_LIST}"
    mounts = [config.bind(str(program.parent), _PROGRAM_DIR)]
    host_config = {"NetworkMode": "none", "Mounts": mounts}
    wanted = helper_config(image_id, script, user="65534:65534", host_config=host_config)
    archives: dict[str, bytes] = {}
    async with run_helper(engine, inventory, wanted) as helper:
        listing, _ = await helper.output()
        for name, _, path in (line.partition(" ") for line in listing.splitlines()):
            route = f"/containers/{helper.id}/archive"
            async with engine.stream("GET", route, {"path": path}) as reply:
                archives[name] = await reply.read()
    if _LOADER not in archives:
        raise BackendError(f"{program} is not linked against glibc")
    # They go beside the spool, which does not count against the disk quota.
    directory = config.DISK_DIR
    tar = await threads.run(
        lambda: tar_of({f"{directory}/{name}": first_file(tar) for name, tar in archives.items()})
    )
    return Libraries(tar=tar, loader=(f"{directory}/{_LOADER}", "--library-path", directory))
