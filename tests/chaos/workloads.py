"""Work that tells a witness of each step that it starts, and what must come of it."""

from dataclasses import dataclass

from tests.support.volume_driver import share
from tests.support.work import codependent, lrp, parallel, serial, sh, task, timeout, try_

_SMALL = {"MemoryMB": 32, "DiskMB": 32}


@dataclass
class Workload:
    guid: str
    item: dict
    steps: list[str]
    """Each must start once. It prints its own name, and then `NAME done` if it is a task's."""
    failure: str = ""
    result: str = ""

    @property
    def path(self):
        return f"/api/{'tasks' if 'TaskGuid' in self.item else 'lrps'}/{self.guid}"


def random_task(guid, rng, witness):
    steps = []

    def step(then="true"):
        steps.append(name := f"{guid}.{len(steps)}")
        pause = rng.choice([0, 0, 0.2, 1, 3])
        return sh(f"echo {name}; {witness.visit(name)}; sleep {pause}; echo {name} done; {then}")

    def last():
        return step("cat /etc/cf-service-bindings/guid > /tmp/result")

    never = sh(witness.visit(f"{guid}.never"))
    make, failure = rng.choice(
        [
            (last, ""),
            (lambda: serial(step(), step(), last()), ""),
            (lambda: serial(parallel(step(), step()), try_(step("exit 3")), last()), ""),
            (lambda: timeout(3_600_000, serial(step(), last())), ""),
            (lambda: serial(step(), step("exit 9"), never), "Exited with status 9"),
        ]
    )
    files = [{"path": "guid", "content": guid}]
    item = task(
        guid,
        make(),
        item=_SMALL,
        result_file="/tmp/result",
        volume_mounted_files=files,
        volume_mounts=[share(guid)] if failure else [],
        log_guid=guid,
    )
    return Workload(guid, item, steps, failure, "" if failure else guid)


def random_lrp(guid, rng, witness):
    steps = []

    def step(then):
        steps.append(name := f"{guid}.{len(steps)}")
        return sh(f"echo {name}; {witness.visit(name)}; {then}")

    setup, serve = step("true"), step("exec httpd -f -p 8080")
    action = rng.choice([lambda: serve, lambda: codependent(serve, step("exec sleep 86400"))])()
    probe = {"checks": [{"tcp_check": {"port": 8080, "interval_ms": 2000}}]}
    checks = rng.choice([{}, {"monitor": sh("pidof httpd")}, {"check_definition": probe}])
    item = lrp(
        guid, action, item=_SMALL, setup=setup, ports=[8080], volume_mounts=[share(guid)], **checks
    )
    return Workload(guid, item, steps)
