"""What earlier releases left running in users' engines."""

from unittest import mock

from rep.backends.docker import config
from tests.support.reference import ROOT

RELEASED_SUPERVISOR = (ROOT / "tests/store/formats/1/supervisor.sh").read_text()


async def create_as_released(backend, spec, *, prelude=""):
    """Creates a container as format 1 did: with its supervisor, an init, and a log."""
    container_config = config.container_config

    def as_released(*args, podman, **kwargs):
        wanted = container_config(*args, podman=podman, **kwargs)
        wanted["Env"] = [f"{config.SUPERVISOR_VARIABLE}={prelude}{RELEASED_SUPERVISOR}"]
        wanted["Entrypoint"] = [word.replace(" init $2", " serve") for word in wanted["Entrypoint"]]
        del wanted["Labels"][config.SUPERVISOR_LABEL], wanted["Labels"][config.VARIABLES_LABEL]
        del wanted["StopSignal"]
        host = wanted["HostConfig"]
        host["Mounts"] = [each for each in host["Mounts"] if each["Target"] != config.DISK_DIR]
        log = {"max-size": "20m", "max-file": "3", "compress": "false"}
        host |= {"Init": True, "LogConfig": {"Type": "local", "Config": log}}
        if podman:  # Format 1 could not run there, so any log will do.
            host["LogConfig"] = {"Type": "k8s-file", "Config": {"max-size": "60m"}}
        return wanted

    with mock.patch.object(config, "container_config", as_released):
        return await backend.create(spec)
