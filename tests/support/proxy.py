"""The settings of a cell with the container proxy, or with egress rules enforced."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.identity import identity_settings
from tests.support.stack import stack_image


def envoy_directory():
    """Where the extra `envoy` has put the program. Else the test is skipped, or fails in CI."""
    if not (package := find_spec("envoy")):
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        (pytest.fail if in_ci else pytest.skip)("needs Envoy: `make envoy` installs it")
    return Path(package.submodule_search_locations[0], "_bin")


def proxy_settings(directory):
    """Real Envoy, and the instance identity that it needs. Its CA is `identity.crt` there."""
    return identity_settings(directory) | {
        "enable_container_proxy": True,
        "container_proxy_path": str(envoy_directory()),
        "container_proxy_config_path": str(directory / "proxy"),
        "sidecar_root_fs_path": stack_image(),
        "envoy_config_reload_duration": "1s",
    }


def egress_settings():
    return {"egress_default": "deny", "egress_helper_image": stack_image()}
