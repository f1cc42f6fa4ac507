"""Mounts the files that a definition brings with it, such as a service's credentials."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from rep.backends.protocol import Mount
from rep.executor.container import Container
from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan
from rep.executor.transfers import disk
from rep.executor.transfers.protocol import TransferError
from rep.lager.logger import Logger
from rep.model.actions import File
from rep.model.mounted_files import NOTE, content_of, file_problems, relative_path

_FAILED = "failed to create volume mounted files"


class MountedFiles(Extension):
    """Keeps each container's files in a directory of the cell's, for as long as it exists."""

    def __init__(self, root: Path | None) -> None:
        """`root` is None on a simulated machine, where nothing is written."""
        self._root = root

    async def prepare(self, plan: Plan) -> None:
        for number, (target, files) in enumerate(plan.request.mounted_files.items()):
            if problem := next(file_problems(files), None):
                raise CreateError(f"{_FAILED}: {problem.path}: {problem.why}")
            source = (self._root or Path()) / plan.record.guid / str(number)
            if self._root:
                try:
                    await disk.run_stoppable(partial(_write, files, target, source, self._root))
                except TransferError as error:
                    raise CreateError(f"{_FAILED}: {error}") from error
                except ValueError:
                    raise CreateError(f"{_FAILED}: a secret's content is not base64") from None
                plan.notes[NOTE] = (str(source.parent),)
            plan.mounts.append(Mount(source, target))

    async def release(self, record: Container, logger: Logger) -> None:
        if self._root and record.request and record.request.mounted_files:
            await disk.run(partial(disk.remove, self._root / record.guid))


def remove_strays(root: Path, keep: Collection[str]) -> None:
    """Removes all in `root` but the directories to keep, as a killed cell may leave. Blocks."""
    with suppress(OSError):  # Most cells never make it.
        for directory in root.iterdir():
            if directory.name not in keep:
                disk.remove(directory)


def _write(
    files: Sequence[File], target: str, into: Path, root: Path, checkpoint: disk.Checkpoint
) -> None:
    # Any of the container's users may read the files, so `root` is what keeps the host's out.
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    disk.remove(into)
    for file in files:
        checkpoint()
        relative = relative_path(file)
        (path := into / relative).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content_of(file, target))
        path.chmod(0o644)  # Whatever the umask.
        for directory in relative.parents:
            (into / directory).chmod(0o755)
