"""Runs one cluster through all the trials, and gives each trial its own fleet.

The cluster's listeners, certificates and Locket stay up throughout, so the auctioneer keeps its
connections and its lock. Only the cells change.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager

import aiohttp
from msgspec.structs import replace

from rep.agent.shutdown import Shutdown
from rep.base.clock import monotonic_s
from rep.base.errors import RepError, describe
from rep.base.nursery import for_all
from rep.base.tls import system_context
from rep.cluster.settings import load_cluster_config
from rep.config.files import ConfigError
from rep.config.tls import bbs_context
from rep.conformance.caller import AuctioneerGoneError, Caller
from rep.conformance.play import Play, TrialFailedError
from rep.conformance.results import Result
from rep.conformance.tap import Tap
from rep.conformance.trial import Trial
from rep.model.auction import LRPStartRequest, TaskItem
from rep.model.cluster_config import ClusterConfig
from rep.model.records import TaskState
from rep.server.cluster import Harness, Served, serving_cluster

_IDLE_TRIALS = 3


def bench_config(
    trials: Iterable[Trial], settings: Mapping[str, object], warn: Callable[[str], None]
) -> ClusterConfig:
    """The cluster that has every trial's cells. Raises `ConfigError`."""
    if not str(settings["auctioneer"]).lower().startswith(("http://", "https://")):
        raise ConfigError('auctioneer: must be a URL, such as "http://127.0.0.1:9016"')
    groups = [group for trial in trials for group in trial.cell_groups()]
    flags = {**settings, "backend": "sim", "cell_groups": groups, "log_level": "error"}
    return load_cluster_config(None, environ={}, flags=flags, warn=warn, best_backend=lambda: "sim")


class Bench:
    """Plays trials, one at a time. `open_bench` makes one."""

    def __init__(
        self, served: Served, tap: Tap, http: aiohttp.ClientSession, tls: ssl.SSLContext
    ) -> None:
        assert served.faults
        self.served = served
        self._cluster = served.cluster
        self._faults = served.faults
        self._tap = tap
        self._http = http
        self._tls = tls
        self._members = dict(self._cluster.members)
        self._cluster.bbs.listen(tap.on_event)

    def caller(self, url: str) -> Caller:
        return Caller(url, self._http, self._tls)

    async def play_all(
        self, trials: Sequence[Trial], caller: Caller, patience_s: float
    ) -> AsyncIterator[Result]:
        """Plays the trials in turn, and skips the rest once the auctioneer clearly does nothing."""
        idle, has_offered = 0, False
        for trial in trials:
            if idle == _IDLE_TRIALS:
                reason = f"the auctioneer offered no work in {idle} trials in a row"
                yield replace(_passed(trial), outcome="skipped", reason=reason)
                continue
            result = await self.play(trial, caller, patience_s)
            has_offered = has_offered or self._tap.record.offer_count > 0
            # One that has placed work before, and still reads the cells, has only failed a trial.
            works = result.outcome == "passed" or (has_offered and self._was_called())
            idle = 0 if works else idle + 1
            yield result

    async def play(self, trial: Trial, caller: Caller, patience_s: float) -> Result:
        """Plays one trial. `patience_s` is how long the auctioneer may go without progress."""
        cells = [name for name in self._members if name.rpartition("-")[0] == trial.name]
        await self._keep_only(cells)
        self._tap.reset()
        play = Play(
            cells,
            cluster=self._cluster,
            faults=self._faults,
            tap=self._tap,
            caller=caller,
            patience_s=patience_s,
        )
        reason = ""
        try:
            await trial.script(play)
        except (TrialFailedError, AuctioneerGoneError) as error:
            reason = str(error)
            if isinstance(error, TrialFailedError) and not self._was_called():
                reason += f". No cell got a request: does it find the cells at {self.served.url}?"
        finally:
            self._tap.traps.clear()
            self._tap.hang_up()
            await play.close()
        if failure := self._cluster.failure:
            raise RepError(f"internal error: {describe(failure)}") from failure
        return replace(
            _passed(trial),
            outcome="failed" if reason else "passed",
            reason=reason,
            duration_s=round(monotonic_s() - play.record.started_s, 3),
            requests=tuple(
                replace(each, shows_why=each.shows_why and bool(reason))
                for each in play.record.exchanges
            ),
        )

    async def _keep_only(self, cells: Sequence[str]) -> None:
        """Removes all work and all cells from the cluster, and starts these cells afresh."""
        cluster, bbs = self._cluster, self._cluster.bbs
        old = list(cluster.members)
        for fault in self._faults.in_force(old):
            self._faults.clear(fault)
            await fault.over.wait()
        await for_all(old, cluster.take_away)
        for cell_id in old:
            cluster.cells.machines[cell_id].reboot()
            cluster.drop_presence(cell_id)
        for guid in list(bbs.desired):
            bbs.remove_lrp(guid)
        for guid, task in list(bbs.tasks.items()):
            if task.state in (TaskState.PENDING, TaskState.RUNNING):
                bbs.fail_task(guid, "the trial is over")
        # Not merely away: `/api/cells` would list them, and the BBS's own list would not.
        cluster.members.clear()
        cluster.members.update({cell_id: self._members[cell_id] for cell_id in cells})
        await for_all(cells, cluster.bring_back)

    def _was_called(self) -> bool:
        return any(each.sender == "auctioneer" for each in self._tap.record.exchanges)


class _Mute:
    """The BBS's client of the auctioneer. It sends nothing: each trial asks when it chooses."""

    def request_lrp_auctions(self, starts: Sequence[LRPStartRequest], trace_id: str = "") -> None:
        pass

    def request_task_auctions(self, tasks: Sequence[TaskItem], trace_id: str = "") -> None:
        pass


@asynccontextmanager
async def open_bench(
    config: ClusterConfig, *, shutdown: Shutdown, warn: Callable[[str], None]
) -> AsyncIterator[Bench]:
    """Starts the cluster of a `bench_config`."""
    tap = Tap()
    harness = Harness(auctioneer=_Mute(), wrap=tap.wrap)
    shutdown.hurry.set()
    # A connection for each request, so that none fails because the auctioneer had closed it.
    connector = aiohttp.TCPConnector(force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector) as http,
        serving_cluster(config, shutdown=shutdown, warn=warn, harness=harness) as served,
    ):
        tls = await asyncio.to_thread(_client_tls, config, served.cfdot_env)
        yield Bench(served, tap, http, tls)


def _client_tls(config: ClusterConfig, env: Mapping[str, str]) -> ssl.SSLContext:
    if not env:
        return system_context()
    ca, cert, key = env["CA_CERT_FILE"], env["CLIENT_CERT_FILE"], env["CLIENT_KEY_FILE"]
    return bbs_context(replace(config, ca_cert_file=ca, cert_file=cert, key_file=key))


def _passed(trial: Trial) -> Result:
    return Result(name=trial.name, level=trial.level, summary=trial.summary, outcome="passed")
