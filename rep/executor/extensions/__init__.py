"""What surrounds a container, such as the directories that it mounts. One file for each.

Start at `extension.Extension`, which names the hooks. To add one, subclass it and add a line to
`cell_extensions`.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rep.executor.extensions.cached_dependencies import CachedDependencies
from rep.executor.extensions.extension import Extension
from rep.executor.extensions.mounted_files import MountedFiles
from rep.executor.extensions.trusted_certificates import TrustedCertificates
from rep.executor.extensions.volumes import Volumes
from rep.executor.transfers.protocol import Transfers
from rep.model.config import Config


def cell_extensions(
    config: Config,
    transfers: Transfers,
    downloads: asyncio.Semaphore,
    files_dir: Path | None,
    volumes: Volumes,
    optional: Sequence[Extension] = (),
) -> list[Extension]:
    """In the order in which they prepare a container. They release it in reverse."""
    return [
        CachedDependencies(transfers, downloads),
        volumes,
        *optional,
        MountedFiles(files_dir),
        TrustedCertificates(config.trusted_system_certificates_path),
    ]
