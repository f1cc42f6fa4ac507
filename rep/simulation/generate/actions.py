"""The actions of the scenarios' work, in Diego's JSON."""

from typing import Any

Json = dict[str, Any]

BLOBS = "https://blobstore.example"


def variables(**script: str) -> list[Json]:
    """Returns the `SIM_` variables that set a simulated process's behaviour."""
    return [{"name": f"SIM_{name.upper()}", "value": value} for name, value in script.items()]


def run(**script: str) -> Json:
    return {"run": {"path": "/tmp/lifecycle/launcher", "user": "vcap", "env": variables(**script)}}


def download(url: str, to: str, cache_key: str = "") -> Json:
    return {"download": {"from": url, "to": to, "cache_key": cache_key, "user": "vcap"}}


def upload(path: str) -> Json:
    return {"upload": {"from": path, "to": BLOBS + path, "user": "vcap"}}


def serial(*actions: Json) -> Json:
    return {"serial": {"actions": list(actions)}}


def buildpack(blobs: str = BLOBS) -> list[Json]:
    """Returns the `cached_dependencies` of a task that needs one buildpack."""
    return [{"from": f"{blobs}/buildpack", "to": "/tmp/buildpack", "cache_key": "buildpack"}]
