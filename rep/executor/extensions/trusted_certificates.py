"""Mounts the cell's trusted system certificates where a definition asks for them."""

from pathlib import Path

from rep.backends.protocol import Mount
from rep.executor.extensions.extension import Extension, Plan


class TrustedCertificates(Extension):
    def __init__(self, directory: str) -> None:
        """`directory` is empty on a cell that has none."""
        self._directory = directory

    async def prepare(self, plan: Plan) -> None:
        if self._directory and (target := plan.request.certificates_path):
            plan.mounts.append(Mount(Path(self._directory), target, foreign=True))
            plan.variables["CF_SYSTEM_CERT_PATH"] = target
