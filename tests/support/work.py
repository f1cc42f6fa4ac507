"""Builds `/work` items and actions."""

ROOTFS = "preloaded:cflinuxfs4"
SIZES = {"RootFs": ROOTFS, "MemoryMB": 64, "DiskMB": 128, "MaxPids": 100}


def task(guid, action=None, *, item=None, **definition):
    body = {"TaskGuid": guid, "Domain": "tests", **SIZES, **(item or {})}
    return body | ({"definition": {"action": action, **definition}} if action else {})


def lrp(guid, action=None, *, index=0, item=None, **definition):
    body = {"process_guid": guid, "index": index, "domain": "tests", **SIZES, **(item or {})}
    return body | ({"definition": {"action": action, **definition}} if action else {})


def work(*items):
    return {
        "LRPs": [item for item in items if "process_guid" in item],
        "Tasks": [item for item in items if "process_guid" not in item],
    }


def env(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def sh(script, **fields):
    return {"run": {"path": "/bin/sh", "args": ["-c", script], "user": "vcap", **fields}}


def sim(status=0, *, after=None, hold=False, says=None, **fields):
    """A run action, scripted for the sim backend."""
    script = {"SIM_EXIT_STATUS": status, "SIM_DURATION": after, "SIM_OUTPUT": says}
    script["SIM_HOLD"] = 1 if hold else None
    return sh("true", env=env(**{k: v for k, v in script.items() if v is not None}), **fields)


def download(url, to="/tmp/app", **fields):
    return {"download": {"from": url, "to": to, "user": "vcap", **fields}}


def upload(path, url, **fields):
    return {"upload": {"from": path, "to": url, "user": "vcap", **fields}}


def serial(*actions, **fields):
    return {"serial": {"actions": actions, **fields}}


def parallel(*actions, **fields):
    return {"parallel": {"actions": actions, **fields}}


def codependent(*actions, **fields):
    return {"codependent": {"actions": actions, **fields}}


def timeout(ms, action, **fields):
    return {"timeout": {"timeout_ms": ms, "action": action, **fields}}


def try_(action, **fields):
    return {"try": {"action": action, **fields}}


def emit_progress(action, **fields):
    return {"emit_progress": {"action": action, **fields}}
