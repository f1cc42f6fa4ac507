"""Work that tells a witness of each step that it starts, and what must come of it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlencode

from tests.chaos.victim import path_of
from tests.support.blobstore import make_tgz
from tests.support.witness import Witness
from tests.support.work import codependent, lrp, parallel, serial, sh, task, timeout, try_

_SMALL = {"MemoryMB": 32, "DiskMB": 32}
_HAS_IDENTITY = "test -s $CF_INSTANCE_CERT -a -s $CF_INSTANCE_KEY"


@dataclass
class Workload:
    guid: str
    item: dict
    steps: list[str]
    """Each must start once. It prints its own name, and then `NAME done` if it is a task's."""
    volume: str
    """The volume to whose file `steps` each step adds its name, if any."""
    failure: str = ""
    result: str = ""
    aliases: list[str] = field(default_factory=list)
    """The internal routes that an LRP has had. Only the last must still lead to it."""

    @property
    def path(self):
        return path_of(self.item)


@dataclass
class Surroundings:
    """What the work uses outside its container."""

    witness: Witness
    outsider: Witness
    """No egress rule names it. Each step tries it before anything else."""
    volume: Callable[[str], dict]
    """Gives a workload's item of `volume_mounts`."""
    layered_rootfs: str

    def opening(self, name, *, has_volume):
        """The commands with which a step begins."""
        note = f"echo {name} >>/data/steps" if has_volume else "true"
        tries = f"{self.outsider.visit(name)} 2>/dev/null"
        return f"{tries}; echo {name}; {note}; {self.witness.visit(name)}"


def layered_rootfs(blobs):
    """The stack, with a layer that holds /home/vcap/layer."""
    layer = make_tgz({"layer": b"+layer"})
    query = {
        "layer": blobs.put("layer", layer, etag="v1"),
        "layer_path": "/home/vcap",
        "layer_digest": hashlib.sha256(layer).hexdigest(),
    }
    return f"preloaded+layer:cflinuxfs4?{urlencode(query)}"


def random_task(guid, rng, around):
    steps, layered = [], rng.random() < 0.3
    mounts = [around.volume(guid)] if rng.random() < 0.4 else []

    def step(then="true"):
        steps.append(name := f"{guid}.{len(steps)}")
        opening = around.opening(name, has_volume=bool(mounts))
        return sh(f"{opening}; sleep {rng.choice([0, 0, 0.2, 1, 3])}; echo {name} done; {then}")

    def last():
        files = "/etc/cf-service-bindings/guid" + (" /home/vcap/layer" if layered else "")
        return step(f"{_HAS_IDENTITY} && cat {files} > /tmp/result")

    never = sh(around.witness.visit(f"{guid}.never"))
    make, failure = rng.choice(
        [
            (last, ""),
            (lambda: serial(step(), step(), last()), ""),
            (lambda: serial(parallel(step(), step()), try_(step("exit 3")), last()), ""),
            (lambda: timeout(3_600_000, serial(step(), last())), ""),
            (lambda: serial(step(), step("exit 9"), never), "Exited with status 9"),
        ]
    )
    item = task(
        guid,
        make(),
        item=_SMALL | ({"RootFs": around.layered_rootfs} if layered else {}),
        result_file="/tmp/result",
        volume_mounted_files=[{"path": "guid", "content": guid}],
        volume_mounts=mounts,
        egress_rules=[around.witness.egress_rule],
        log_guid=guid,
    )
    result = "" if failure else guid + ("+layer" if layered else "")
    return Workload(guid, item, steps, _volume_of(mounts), failure, result)


def random_lrp(guid, rng, around):
    """One that answers with its guid."""
    steps, mounts = [], [around.volume(guid)]

    def step(then):
        steps.append(name := f"{guid}.{len(steps)}")
        return sh(f"{around.opening(name, has_volume=True)}; {then}")

    setup = step(f"{_HAS_IDENTITY} && echo {guid} > /tmp/index.html")
    serve = step("exec httpd -f -p 8080 -h /tmp")
    action = rng.choice([lambda: serve, lambda: codependent(serve, step("exec sleep 86400"))])()
    probe = {"checks": [{"tcp_check": {"port": 8080, "interval_ms": 2000}}]}
    checks = rng.choice([{}, {"monitor": sh("pidof httpd")}, {"check_definition": probe}])
    item = lrp(
        guid,
        action,
        item=_SMALL | rng.choice([{}, {"RootFs": around.layered_rootfs}]),
        setup=setup,
        ports=[8080],
        volume_mounted_files=[{"path": "guid", "content": guid}],
        volume_mounts=mounts,
        egress_rules=[around.witness.egress_rule],
        **checks,
    )
    return Workload(guid, item, steps, _volume_of(mounts))


def _volume_of(mounts):
    return mounts[0]["shared"]["volume_id"] if mounts else ""
