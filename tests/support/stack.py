"""A real Debian stack, for the tests that busybox cannot serve. `.ci/stack` builds its tar."""

import os
from pathlib import Path

from tests.support.engine import ensure_image

STACK_TAR = os.environ.get("STACK_TAR", "")


def stack_image():
    """The stack's tag in the engine. It has glibc, bash, iptables and the user vcap."""
    return ensure_image("rep-test-debian:stack", rootfs=Path(STACK_TAR).read_bytes())
