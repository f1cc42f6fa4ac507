"""Chooses the root filesystem that an app is staged and run on."""

import re
from typing import NamedTuple

from rep.model.api import Info
from rep.workloads import notations
from rep.workloads.errors import WorkloadError

_OFFICIAL = re.compile(r"cflinuxfs[0-9]+")


class Stack(NamedTuple):
    rootfs: str
    remark: str = ""
    """What a user should hear about it, once."""


def choose_stack(name: str, image: str, cluster: Info) -> Stack:
    """The `image` that was given, else the cells' own stack of that name, else Cloud Foundry's."""
    if cluster.backend == "process":
        remark = "This cluster runs host processes, so this machine stands for the stack."
        return Stack(cluster.default_rootfs, remark)
    if image:
        try:
            return Stack(notations.image_url(image))
        except ValueError as error:
            raise WorkloadError(f"--stack-image: {error}") from None
    if name in cluster.stacks and name not in cluster.builtin_stacks:
        return Stack(f"preloaded:{name}")
    if not _OFFICIAL.fullmatch(name):
        raise WorkloadError(f'no real stack is called "{name}"; name its image with --stack-image')
    busybox = f"The built-in {name} is only busybox. " if name in cluster.builtin_stacks else ""
    return Stack(
        # The official buildpacks fetch binaries for x86-64.
        f"docker:///cloudfoundry/{name}?platform=linux/amd64",
        f"{busybox}Apps get the real stack, the image cloudfoundry/{name}. "
        "It is pulled once: about 450 MB, and 1 GB on disk. --stack-image names another.",
    )
