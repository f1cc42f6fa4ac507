"""A container's files, by the container's own paths. Every call blocks."""

import errno
import os
import shutil
import stat
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

_MAX_LINKS = 40  # As in Linux.


@dataclass(frozen=True, slots=True)
class Root:
    """The host's directory that stands for a container's `/`."""

    path: Path
    """Absolute, and free of symlinks."""

    def resolve(self, path: str) -> Path:
        """Returns the host's path. `..` and symlinks stay under the root, as in a chroot."""
        here, pending, links = self.path, path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                here = here if here == self.path else here.parent
            elif not (here / name).is_symlink():
                here /= name
            elif (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            else:
                target = (here / name).readlink()
                if target.is_absolute():
                    # A workload sees the host, so its own links start with $CONTAINER_ROOT.
                    base = self.path if target.is_relative_to(self.path) else target.anchor
                    here, target = self.path, target.relative_to(base)
                pending += reversed(target.parts)
        return here

    def make_dir(self, path: str) -> Path:
        directory = self.resolve(path)
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def open(self, path: str) -> BinaryIO:
        """Opens a file to read. A directory reads as empty."""
        file = self.resolve(path)
        mode = file.stat().st_mode
        if stat.S_ISDIR(mode):
            return BytesIO()
        if not stat.S_ISREG(mode):  # Opening a pipe would hold the thread for ever.
            raise OSError("not a regular file")
        return file.open("rb")

    def copy_in(self, source: Path, to: str) -> None:
        """Copies a host directory to `to`. It replaces what is there, as a mount would hide it."""
        target = self.make_dir(to)
        remove_tree(target)
        shutil.copytree(source, target, symlinks=True)

    def link(self, source: Path, to: str) -> None:
        """Links to a host directory, so that the workload sees its files change."""
        self._vacate(to).symlink_to(source)

    def unpack(self, archive: Path, to: str) -> None:
        """Unpacks a tar. Not by `extractall`, which would follow symlinks out to the host."""
        self.make_dir(to)
        directory_modes = {}
        with tarfile.open(archive, "r:") as tar:
            for member in tar:
                path = f"{to}/{member.name}"
                if member.isdir():
                    directory = self.make_dir(path)
                    directory.chmod(0o700)  # An earlier attempt may have left it read-only.
                    directory_modes[directory] = member.mode & 0o777
                elif member.issym():
                    self._vacate(path).symlink_to(member.linkname)
                elif member.islnk():
                    self._vacate(path).hardlink_to(self.resolve(f"{to}/{member.linkname}"))
                elif content := tar.extractfile(member):
                    file = self._vacate(path)
                    with file.open("xb") as copy:
                        shutil.copyfileobj(content, copy)
                    file.chmod(member.mode & 0o777)
                    with suppress(OverflowError):
                        os.utime(file, (member.mtime, member.mtime))
        # Last, and deepest first, since a directory may be read-only.
        for directory in sorted(directory_modes, reverse=True):
            directory.chmod(directory_modes[directory])

    def size_bytes(self) -> int:
        total = 0
        for directory, _, names in os.walk(self.path):
            for name in names:
                with suppress(OSError):  # The workload may remove files meanwhile.
                    total += Path(directory, name).lstat().st_size
        return total

    def _vacate(self, path: str) -> Path:
        """Frees the path for a new file. A link of that name is removed, not followed."""
        parent, _, name = path.rpartition("/")
        file = self.make_dir(parent) / name
        file.unlink(missing_ok=True)
        return file


def remove_tree(top: Path) -> None:
    """Removes a tree, even one with read-only directories, such as Go's module cache."""
    directories = [top]
    for directory in directories:
        directory.chmod(0o700)
        with os.scandir(directory) as scan:
            entries = list(scan)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                directories.append(Path(entry))
            else:
                Path(entry).unlink()
    for directory in reversed(directories):
        directory.rmdir()
