"""Counts what a run has lost, repeated or left behind.

Each method of `Survey` gives the victims of some kinds of damage. A good run has none.
"""

import asyncio
import inspect
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, groupby

from cryptography import x509

from rep.testing import assert_conforms
from tests.chaos.victim import Cluster, Victim
from tests.chaos.workloads import Surroundings, Workload
from tests.support.engine import docker, networks_of
from tests.support.loggregator import Receiver
from tests.support.proxy import Router
from tests.support.volume_driver import VolumeDriver
from tests.support.waiting import eventually

_SETTLE_S = 150


@dataclass(kw_only=True)
class Survey:
    agent: Victim
    jobs: list[Workload]
    apps: list[Workload]
    around: Surroundings
    metron: Receiver
    driver: VolumeDriver
    has_stack: bool
    """Whether the proxy and egress rules are on."""

    async def while_running(self):
        """Once the faults have ended. It removes the LRPs, last of all."""
        await _lasting(self._unsettled, timeout_s=_SETTLE_S)
        damage = await self._outcomes() | self._visits() | await self._volumes()
        damage["lines that Loggregator lacks"] = await _lasting(self._unsent)
        damage["containers left paused"] = await _lasting(lambda: self._listed("status=paused"))
        damage["instances with no valid certificate"] = await _lasting(self._uncertified)
        if self.has_stack:
            damage["instances that a router cannot reach"] = await _lasting(self._unreachable)
        if isinstance(self.agent, Cluster):
            damage["names that lead astray"] = await self._misnamed()
        else:
            damage["volumes not mounted once"] = await _lasting(self._mismounted)
        # What instances hold shows that the search for leaks looks in the right places.
        damage["directories missing or to spare"] = await _lasting(self._misplaced)
        for app in self.apps:
            await self.agent.remove(app)
        return damage | await self._leaks()

    def after_exit(self):
        logs = {*self.agent.logs, *self.agent.directory.glob("state/logs/*.log")}
        lines = [line for log in logs for line in log.read_text().splitlines()]
        return {
            "leaked networks": networks_of(self.agent.uuid),
            "internal errors": [line for line in lines if "internal-error" in line],
            "log errors": [error for log in self.agent.logs for error in _log_errors(log)],
        }

    async def _actuals(self, app):
        return (await self.agent.get(app.path) or {}).get("actual", [])

    async def _instances(self):
        return [actual for app in self.apps for actual in await self._actuals(app)]

    async def _unsettled(self):
        tasks = await self.agent.get("/api/tasks")
        busy = [each for each in tasks if each["state"] != "Completed"]
        visits = self.around.witness.visits  # An instance counts as running before its first step.
        busy += [step for app in self.apps for step in app.steps if not visits[step]]
        return busy + [each for each in await self._instances() if each["state"] != "RUNNING"]

    async def _outcomes(self):
        lost, restarted, garbled = [], [], []
        for job in self.jobs:
            record = await self.agent.get(job.path) or {"state": "forgotten"}
            failure = record.get("failure_reason", "").rpartition(": ")[2]
            found = record["state"], failure, record.get("result")
            if found != ("Completed", job.failure, job.result):
                lost.append((job.guid, record["state"], record.get("failure_reason")))
            lines = (await self.agent.text(f"/api/output/{job.guid}") or "").splitlines()
            if sorted(lines) != sorted(_printed_by(job)):
                garbled.append((job.guid, lines))
        for app in self.apps:
            actuals = await self._actuals(app)
            states = [(each["state"], each["crash_count"]) for each in actuals]
            repeated = any(self.around.witness.visits[step] > 1 for step in app.steps)
            if repeated or states != [("RUNNING", 0)]:
                restarted.append((app.guid, actuals))
        return {
            "lost results": lost,
            "outputs with a gap or a repeat": garbled,
            "LRPs restarted": restarted,
        }

    def _visits(self):
        visits, escaped = self.around.witness.visits, set(self.around.outsider.visits)
        steps = {step for workload in self.jobs + self.apps for step in workload.steps}
        damage = {
            "steps run twice": [step for step, count in visits.items() if count > 1],
            "steps skipped or run in error": sorted(steps ^ set(visits)),
        }
        if self.has_stack:
            return damage | {"steps that ran without their egress rules": sorted(escaped)}
        return damage | {"steps held back with no rules in force": sorted(steps - escaped)}

    async def _volumes(self):
        writers = [each for each in self.jobs + self.apps if each.volume]
        names = sorted({each.volume for each in writers})
        found, lost, shared = await self.agent.read_volumes(names), [], []
        for name in names:
            lines = found.get(name, [])
            steps = [step for each in writers if each.volume == name for step in each.steps]
            if sorted(lines) != sorted(steps):
                lost.append((name, lines))
            turns = [guid for guid, _ in groupby(line.partition(".")[0] for line in lines)]
            if len(turns) > len(set(turns)):
                shared.append((name, lines))
        return {"volumes with a gap or a repeat": lost, "volumes with two writers at once": shared}

    def _unsent(self):
        unsent = (set(_printed_by(job)) - set(self.metron.lines(job.guid)) for job in self.jobs)
        return [line for lines in unsent for line in sorted(lines)]

    async def _uncertified(self):
        valid = set()
        for path in self.agent.directory.glob("credentials/*/*/*/instance.crt"):
            with suppress(FileNotFoundError):
                certificate = x509.load_pem_x509_certificate(path.read_bytes())
                if certificate.not_valid_after_utc > datetime.now(UTC):
                    valid |= {each.value for each in certificate.subject}
        return [each for each in await self._instances() if each["instance_guid"] not in valid]

    async def _unreachable(self):
        failed = []
        for actual in await self._instances():
            port = actual["ports"][0]["host_tls_proxy_port"] if actual.get("ports") else 0
            page = "no port"
            if port:
                router = Router(self.agent.directory / "identity.crt", ("127.0.0.1", port))
                page, _ = await asyncio.to_thread(router.get, actual["instance_guid"])
            if page != f"{actual['process_guid']}\n":
                failed.append((actual["process_guid"], page))
        return failed

    async def _misnamed(self):
        wanted = {}
        for app in self.apps:
            wanted |= {alias: [] for alias in app.aliases[-2:-1]}
            wanted |= {name: [app.guid] for name in (app.guid, *app.aliases[-1:])}

        async def wrong():
            # The engine knows which names there are, so no query for a lost one leaves it.
            try:
                held = await asyncio.to_thread(self._aliases)
            except AssertionError as error:  # One was removed after it was listed.
                return [str(error)]
            return [name for name, answer in wanted.items() if (name in held) != bool(answer)]

        if names := await _lasting(wrong):
            return names
        live = [name for name, answer in wanted.items() if answer]
        fetch = "echo $name $(timeout 20 wget -qO- http://$name.apps.internal:8080/)"
        script, tries = f"for name in {' '.join(live)}; do {fetch}; done", count()

        async def unanswered():
            found = await self.agent.ask(f"ask-names-{next(tries)}", script)
            return [(name, found.get(name)) for name in live if found.get(name) != wanted[name]]

        return await _lasting(unanswered, timeout_s=60)

    def _aliases(self):
        template = "{{range .NetworkSettings.Networks}}{{range .Aliases}}{{.}} {{end}}{{end}}"
        running = docker("ps", "--quiet", "--filter", f"label=rep.owner={self.agent.uuid}").split()
        return docker("inspect", "--format", template, *running).split() if running else []

    def _mismounted(self):
        wanted, counts = Counter(app.volume for app in self.apps), self.driver.counts
        return [*(wanted - counts), *(counts - wanted)]

    def _directories(self):
        """Those that the cell keeps for containers, by kind."""
        cell = "*/" if isinstance(self.agent, Cluster) else ""
        patterns = {"credentials": "credentials/*/*/*", "files": f"state/mounted-files/{cell}*"}
        if self.has_stack:
            patterns["proxy configurations"] = "proxy/*/*/*"
        root = self.agent.directory
        return {kind: {path.name for path in root.glob(it)} for kind, it in patterns.items()}

    async def _misplaced(self):
        guids = {each["instance_guid"] for each in await self._instances()}
        return [(kind, guid) for kind, held in self._directories().items() for guid in held ^ guids]

    async def _leaks(self):
        async def taken():
            states = await self.agent.states()
            return [each for each in states if each["AvailableResources"] != each["TotalResources"]]

        damage = {"capacity still taken": await _lasting(taken, timeout_s=60)}
        # A killed agent's create can arrive after its successor has looked for leftovers. Only
        # the reaper removes that one, within a minute, and it never starts.
        damage["leaked running containers"] = await _lasting(lambda: self._listed("status=running"))
        damage["leaked containers and helpers"] = await _lasting(self._listed, timeout_s=90)
        damage |= {f"leaked {kind}": sorted(held) for kind, held in self._directories().items()}
        if isinstance(self.agent, Cluster):
            for volume in await self.agent.get("/api/volumes"):
                await self.agent.insist("DELETE", f"/api/volumes/{volume['name']}")
        else:
            damage["volumes left mounted"] = list(self.driver.counts)
            damage["volumes unmounted twice"] = self.driver.unmatched
        query = "volume", "ls", "--quiet", "--filter", f"label=rep.owner={self.agent.uuid}"
        return damage | {"leaked volumes": (await asyncio.to_thread(docker, *query)).split()}

    async def _listed(self, *filters):
        return await containers_of(self.agent, *filters)


async def containers_of(agent, *filters):
    """The handles of its containers, whichever their cell or their state."""
    flags = [f"--filter={each}" for each in (f"label=rep.owner={agent.uuid}", *filters)]
    query = "ps", "--all", *flags, '--format={{.Label "rep.handle"}}'
    return (await asyncio.to_thread(docker, *query)).split()


async def _lasting(find, *, timeout_s=30):
    """What `find`, plain or async, still finds after the agent has had time to mend it."""
    found = ["it was never looked for"]

    async def mended():
        nonlocal found
        finding = find()
        found = await finding if inspect.isawaitable(finding) else finding
        return not found

    with suppress(TimeoutError):
        await eventually(mended, timeout_s=timeout_s, interval_s=0.5)
    return found


def _printed_by(job):
    return [f"{step}{end}" for step in job.steps for end in ("", " done")]


def _log_errors(path):
    try:
        assert_conforms(path)
    except AssertionError as error:
        return str(error).splitlines()[1:]
    return []
