"""Moves the instance that a balance plug-in names, one at a time and with no downtime."""

from rep.auctioneer.cluster_view import ClusterView
from rep.auctioneer.evaluation import shortened
from rep.auctioneer.fleet import Fleet, Preference, Snapshot
from rep.auctioneer.jobs import Key, name_of
from rep.auctioneer.plugins.runner import PluginRunner
from rep.auctioneer.plugins.worker import PluginError
from rep.base.errors import RepError
from rep.lager.logger import Logger
from rep.model.placement_settings import BalancerSettings
from rep.model.records import ActualLRP


class _IllegalMoveError(RepError):
    """The plug-in proposed a move that cannot be made."""


class Balancer:
    """Asks the balance plug-in for a move, checks it, and has the BBS replace the instance."""

    def __init__(self, view: ClusterView, settings: BalancerSettings) -> None:
        self._view = view
        self.settings = settings
        self.preferences: dict[Key, Preference] = {}
        """The target cells of the move that is under way, for the auction of the replacement."""
        self._cooling_until_ns: dict[Key, int] = {}
        self._last_refusal = ""

    async def take_turn(self) -> None:
        """Starts one move, unless the last one is still under way."""
        view, now_ns = self._view, self._view.clock()
        if any(len(self._records(key)) > 1 for key in self.preferences):
            return
        self.preferences.clear()
        self._cooling_until_ns = {k: ns for k, ns in self._cooling_until_ns.items() if ns > now_ns}
        snapshot = await view.snapshot()
        logger = view.session("balancer", snapshot)
        try:
            move = await PluginRunner(view.plugins, Fleet(snapshot, ()), logger).balance(
                self.settings
            )
        except PluginError:  # The runner has logged it.
            return
        try:
            if move:
                await self._move(*move, snapshot, logger)
            self._last_refusal = ""
        except _IllegalMoveError as error:
            assert move is not None
            if self._last_refusal != (refusal := f"{move}: {error}"):
                logger.error("refused-move", error, {"instance": move[0], "targets": move[1]})
            self._last_refusal = refusal

    async def _move(self, name: str, named: list[str], snapshot: Snapshot, logger: Logger) -> None:
        view, actual = self._view, self._movable(name)
        key = actual.process_guid, actual.index
        [job] = view.jobs([key], snapshot)
        fleet = Fleet(snapshot, [actual.process_guid])
        evaluation = await PluginRunner(view.plugins, fleet, logger).evaluate(job)
        others = [c for c in fleet.cells if c.cell_id in named and c.cell_id != actual.cell_id]
        if not others:
            raise _IllegalMoveError(f"no target was named but {actual.cell_id}, where it runs")
        eligible = {cell.cell_id for cell in evaluation.eligible()}
        if not (targets := tuple(cell.cell_id for cell in others if cell.cell_id in eligible)):
            why = "; ".join(
                f"{cell.cell_id}: {evaluation.rejection_reason(cell)}" for cell in others[:3]
            )
            raise _IllegalMoveError(shortened(why))
        if self._movable(name).instance_guid != actual.instance_guid:
            raise _IllegalMoveError("it was replaced meanwhile")
        self.preferences[key] = Preference(targets, True, "not among the balancer's targets")
        self._cooling_until_ns[key] = view.clock() + round(self.settings.cooldown * 10**9)
        logger.info("moving", {"instance": name, "from": actual.cell_id, "targets": targets})
        view.bbs.replace_instance(actual.key)

    def _movable(self, name: str) -> ActualLRP:
        """Finds the instance named `GUID/INDEX`. Raises `_IllegalMoveError` if it must stay."""
        guid, _, index = name.partition("/")
        actuals = self._view.bbs.actuals.get(guid, {}).values()
        actual = next((each for each in actuals if str(each.index) == index), None)
        if actual is None or guid not in self._view.bbs.desired:
            raise _IllegalMoveError("it is no instance of an LRP")
        key = guid, actual.index
        if not actual.serving or len(self._records(key)) > 1:
            raise _IllegalMoveError("it is starting, stopping or moving")
        if key in self._cooling_until_ns:
            raise _IllegalMoveError(f"{name_of(*key)} is cooling down after its last move")
        return actual

    def _records(self, key: Key) -> list[ActualLRP]:
        return self._view.bbs.actual_lrps(process_guid=key[0], index=key[1])
