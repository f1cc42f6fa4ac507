import random
import uuid

import pytest

from rep.model.duration import format_duration, parse_duration
from rep.model.guids import new_guid
from rep.model.rootfs import DockerImage, OtherRootFS, Preloaded, RootFSError, parse_rootfs
from rep.model.urls import without_credentials

DURATIONS = {
    "0s": 0,
    "999ns": 999e-9,
    "1.5µs": 1.5e-6,
    "500ms": 0.5,
    "261.161214ms": 0.261161214,
    "10s": 10,
    "1.510971406s": 1.510971406,
    "1m0.002s": 60.002,
    "10m0s": 600,
    "1h0m0s": 3600,
    "-1m30s": -90,
}


@pytest.mark.parametrize(("text", "seconds"), DURATIONS.items())
def test_durations_read_and_print_as_in_go(text, seconds):
    assert format_duration(seconds) == text
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "10", "s", "1d", "1 s", "1s ", "1e3s", "1,5s"])
def test_other_durations_are_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("url", "rootfs"),
    [
        ("", Preloaded("default")),
        ("preloaded:cflinuxfs4", Preloaded("cflinuxfs4")),
        ("preloaded+layer:cflinuxfs4?layer=x", Preloaded("cflinuxfs4")),
        ("docker:///busybox", DockerImage("busybox:latest")),
        ("docker:///busybox:1.36", DockerImage("busybox:1.36")),
        ("docker:///org/image#tag", DockerImage("org/image:tag")),
        ("docker://registry:5000/image", DockerImage("registry:5000/image:latest")),
        ("docker://u:p@registry/image#v1", DockerImage("registry/image:v1")),
        ("docker:///image#sha256:ab", DockerImage("image@sha256:ab")),
        ("docker:///image@sha256:ab", DockerImage("image@sha256:ab")),
        ("docker://host/a/b#v1@sha256:ab", DockerImage("host/a/b:v1@sha256:ab")),
        ("docker:///app?platform=amd64#v1", DockerImage("app:v1", "linux/amd64")),
        ("docker:///app?platform=linux/aarch64/v8", DockerImage("app:latest", "linux/arm64/v8")),
        ("nope:///x", OtherRootFS("nope")),
    ],
)
def test_rootfs_urls(url, rootfs):
    assert parse_rootfs(url, default_stack="default") == rootfs


@pytest.mark.parametrize(
    "url",
    [":x", "docker:///%zz", "docker://[", "preloaded:a\nb", "docker:///a?platform=windows/amd64"],
)
def test_unparsable_rootfs_urls(url):
    with pytest.raises(RootFSError):
        parse_rootfs(url, default_stack="default")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("get http://me:p@ss@host/a failed", "get http://REDACTED@host/a failed"),
        ("https://host/a?Signature=x&b=y failed", "https://host/a?REDACTED failed"),
        ("http://me:a/b#c@host/a@1 failed", "http://REDACTED@host/a@1 failed"),
        ("docker://host:5000/image@sha256:ab", "docker://host:5000/image@sha256:ab"),
        ("docker:///image@sha256:ab", "docker:///image@sha256:ab"),
        ("docker:///a?platform=linux/amd64#v1", "docker:///a?platform=linux/amd64#v1"),
        ("docker:///a?platform=linux/amd64&key=x", "docker:///a?REDACTED"),
        ("/v1/tasks/t/cancel?%3Atask_guid=t&", "/v1/tasks/t/cancel?%3Atask_guid=t&"),
    ],
)
def test_credentials_are_masked(text, expected):
    assert without_credentials(text) == expected


def test_a_new_guid_is_a_version_4_uuid():
    for seed in range(100):
        bits = random.Random(seed).getrandbits(128)
        assert new_guid(random.Random(seed)) == str(uuid.UUID(int=bits, version=4))
