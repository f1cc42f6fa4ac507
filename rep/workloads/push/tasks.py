"""Makes the task of `rep run --app`, from the app's `web` LRP."""

import json
import shlex
from typing import Any

from rep.model import gojson
from rep.model.actions import RunAction
from rep.model.apps import LAUNCHER, compact_json
from rep.model.definitions import DesiredLRP
from rep.workloads import notations
from rep.workloads.errors import BadKeyError, blaming
from rep.workloads.push import common
from rep.workloads.push.processes import ANNOUNCE

DOMAIN = "cf-tasks"

_DEFAULT_SIZE = "1G"
_INHERITED = (
    *("rootfs", "image_username", "image_password", "cached_dependencies", "volume_mounted_files"),
    *("max_pids", "log_guid", "certificate_properties", "trusted_system_certificates_path"),
    "egress_rules",
)
_NOT_WITH_AN_APP = ("image", "stack", "platform", "entrypoint", "dir", "ports", "instances")
_OF_A_PROCESS = ("process_id", "process_type", "process_instance_id", "instance_id", "port")


def on_app(document: dict[str, Any], web: DesiredLRP, name: str) -> dict[str, Any]:
    """Completes the document of `rep run`'s flags, so that it runs on the app of this LRP."""
    if flag := next((key for key in _NOT_WITH_AN_APP if key in document), None):
        raise BadKeyError(flag.replace("ports", "port"), "cannot be given with --app")
    if document["kind"] != "task":
        raise BadKeyError("app", "runs a task; an app's LRPs come from its manifest")
    document, sizes = dict(document), {}
    for key in ("memory", "disk"):
        with blaming(key):
            sizes[key] = notations.megabytes(document.setdefault(key, _DEFAULT_SIZE))
    definition = json.loads(gojson.encode(web))
    process = _main_command(web)
    run = _run(process, document.pop("command"), document.get("workdir", ""))
    run["log_source"] = f"APP/TASK/{name}"
    env = [f"{each.name}={each.value}" for each in web.env or ()]
    env += _variables(process, memory_mb=sizes["memory"], disk_mb=sizes["disk"])
    setup = [definition["setup"]] if web.setup else []
    tags = definition["metric_tags"]
    network = document.get("network", {}).get("properties", {})
    return {
        "user": process.user,
        "workdir": process.dir or f"{common.HOME}/app",
        **document,
        **{key: definition[key] for key in _INHERITED if definition.get(key)},
        "domain": DOMAIN,
        "env": [*env, *document.get("env", ())],
        "action": {"serial": {"actions": [*setup, {"run": run}]}},
        "cpu_weight": common.cpu_weight(sizes["memory"]),
        "log_source": "CELL",
        "metric_tags": {key: tag for key, tag in tags.items() if key not in _OF_A_PROCESS},
        "network": {"properties": network | definition["network"]["properties"]},
    }


def _main_command(web: DesiredLRP) -> RunAction:
    action = web.action
    if action and action.codependent:
        action = action.codependent.actions[0]
    if not (action and action.run):
        raise BadKeyError("app", f"{web.process_guid} has been changed by hand; push it again")
    return action.run


def _run(process: RunAction, command: str | list[str], workdir: str) -> dict[str, Any]:
    text = command if isinstance(command, str) else shlex.join(command)
    if process.path != LAUNCHER:
        path, *args = notations.SHELL
        return {"path": path, "args": [*args, text]}
    shell = [each for each in process.args[:-1] if each != ANNOUNCE]
    place = ["--dir", workdir] if workdir else []
    return {"path": LAUNCHER, "args": [*place, *shell, text], "dir": ""}


def _variables(process: RunAction, *, memory_mb: int, disk_mb: int) -> list[str]:
    text = next((each.value for each in process.env if each.name == "VCAP_APPLICATION"), "{}")
    application = {key: v for key, v in json.loads(text).items() if key not in _OF_A_PROCESS}
    limits = {"fds": common.OPEN_FILES, "mem": memory_mb, "disk": disk_mb}
    application |= {"limits": limits, "users": None, "instance_id": ""}
    return [f"MEMORY_LIMIT={memory_mb}m", f"VCAP_APPLICATION={compact_json(application)}"]
