"""Moves the instance that a balance plug-in names, one at a time and with no downtime."""

from rep.auctioneer.contest import shortened
from rep.auctioneer.fleet import Bias, Fleet, Snapshot
from rep.auctioneer.lots import Key, name_of
from rep.auctioneer.market import Market
from rep.auctioneer.plugins.panel import Panel
from rep.auctioneer.plugins.worker import PluginError
from rep.base.errors import RepError
from rep.lager.logger import Logger
from rep.model.placement_settings import BalancerSettings
from rep.model.records import ActualLRP


class _IllegalMoveError(RepError):
    pass


class Balancer:
    def __init__(self, market: Market, settings: BalancerSettings) -> None:
        self._market = market
        self.settings = settings
        self.biases: dict[Key, Bias] = {}
        """Of the move that is under way."""
        self._cooling_until_ns: dict[Key, int] = {}
        self._last_refusal = ""

    async def take_turn(self) -> None:
        market, now_ns = self._market, self._market.clock()
        if any(len(self._records(key)) > 1 for key in self.biases):
            return
        self.biases.clear()
        self._cooling_until_ns = {k: ns for k, ns in self._cooling_until_ns.items() if ns > now_ns}
        snapshot = await market.snapshot()
        logger = market.session("balancer", snapshot)
        try:
            move = await Panel(market.plugins, Fleet(snapshot, ()), logger).balance(self.settings)
        except PluginError:  # The panel has logged it.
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
        market, actual = self._market, self._movable(name)
        key = actual.process_guid, actual.index
        [lot] = market.lots([key], snapshot)
        fleet = Fleet(snapshot, [actual.process_guid])
        contest = await Panel(market.plugins, fleet, logger).contest(lot)
        others = [c for c in fleet.cells if c.cell_id in named and c.cell_id != actual.cell_id]
        if not others:
            raise _IllegalMoveError(f"no target was named but {actual.cell_id}, where it runs")
        eligible = {cell.cell_id for cell in contest.eligible()}
        if not (targets := tuple(cell.cell_id for cell in others if cell.cell_id in eligible)):
            why = "; ".join(f"{cell.cell_id}: {contest.objection(cell)}" for cell in others[:3])
            raise _IllegalMoveError(shortened(why))
        if self._movable(name).instance_guid != actual.instance_guid:
            raise _IllegalMoveError("it was replaced meanwhile")
        self.biases[key] = Bias(targets, True, "not among the balancer's targets")
        self._cooling_until_ns[key] = market.clock() + round(self.settings.cooldown * 10**9)
        logger.info("moving", {"instance": name, "from": actual.cell_id, "targets": targets})
        market.bbs.replace_instance(actual.key)

    def _movable(self, name: str) -> ActualLRP:
        guid, _, index = name.partition("/")
        actuals = self._market.bbs.actuals.get(guid, {}).values()
        actual = next((each for each in actuals if str(each.index) == index), None)
        if actual is None or guid not in self._market.bbs.desired:
            raise _IllegalMoveError("it is no instance of an LRP")
        key = guid, actual.index
        if not actual.serving or len(self._records(key)) > 1:
            raise _IllegalMoveError("it is starting, stopping or moving")
        if key in self._cooling_until_ns:
            raise _IllegalMoveError(f"{name_of(*key)} is cooling down after its last move")
        return actual

    def _records(self, key: Key) -> list[ActualLRP]:
        return self._market.bbs.actual_lrps(process_guid=key[0], index=key[1])
