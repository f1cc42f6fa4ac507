"""Refuses work that has volume mounts, since the cell has no volume driver."""

from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan


class Volumes(Extension):
    async def prepare(self, plan: Plan) -> None:
        if plan.request.volume_mounts or plan.request.has_volume_mounts:
            error = CreateError("failed to mount volume, errors: rep has no volume drivers")
            plan.logger.error("failed-to-mount-volume", error)
            raise error
