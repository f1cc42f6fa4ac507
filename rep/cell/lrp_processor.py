"""Takes an LRP instance from its reservation to its end. Restarting one is the BBS's job."""

from contextlib import suppress

from rep.bbs.errors import ActualLRPTransitionError, BBSError
from rep.cell import run_request
from rep.cell.processor import Processor
from rep.executor.container import Container, State
from rep.lager.logger import Logger
from rep.model.auction import LRPItem
from rep.model.records import (
    ActualLRPInstanceKey,
    ActualLRPNetInfo,
    ActualLRPStart,
    PortMapping,
    internal_routes,
)


class LRPProcessor(Processor):
    async def process(self, container: Container, item: LRPItem, logger: Logger) -> None:
        keys = {"lrp-key": item.key, "lrp-instance-key": self._instance(item)}
        logger = logger.session("ordinary-lrp-processor", keys)
        logger = logger.session(f"process-{container.state}-container")
        match container.state:
            case State.RESERVED:
                if await self._claim(container, item, logger):
                    await self._hand_over(container, item, logger)
            case State.INITIALIZING | State.CREATED:
                await self._claim(container, item, logger)
            case State.RUNNING:
                await self._start(container, item, logger)
            case State.COMPLETED:
                await self._report_end(container, item, logger)
                await self._delete(container, logger)

    def _instance(self, item: LRPItem) -> ActualLRPInstanceKey:
        return ActualLRPInstanceKey(item.instance_guid, self._config.cell_id)

    async def _claim(self, container: Container, item: LRPItem, logger: Logger) -> bool:
        with suppress(BBSError):  # The next sync tries again.
            try:
                await self._bbs(logger).claim_actual_lrp(item.key, self._instance(item))
                return True
            except ActualLRPTransitionError:
                await self._delete(container, logger)
        return False

    async def _hand_over(self, container: Container, item: LRPItem, logger: Logger) -> None:
        try:
            desired = await self._bbs(logger).desired_lrp(item.process_guid)
        except BBSError as error:
            logger.error("failed-to-fetch-desired", error)
            return
        container.internal_routes = internal_routes(desired)
        container.metric_tags = run_request.metric_tags(desired, item)
        self._run(container, run_request.for_lrp(desired, item), logger)

    async def _start(self, container: Container, item: LRPItem, logger: Logger) -> None:
        start = ActualLRPStart(
            net_info=self._net_info(container),
            internal_routes=container.internal_routes,
            metric_tags=container.metric_tags,
            availability_zone=self._config.zone,
        )
        logger.info("bbs-start-actual-lrp", {"net_info": _logged(start.net_info)})
        with suppress(BBSError):
            try:
                await self._bbs(logger).start_actual_lrp(item.key, self._instance(item), start)
            except ActualLRPTransitionError:
                self._stop(container, logger)

    async def _report_end(self, container: Container, item: LRPItem, logger: Logger) -> None:
        bbs, instance = self._bbs(logger), self._instance(item)
        verb = "remove" if container.stopped else "crash"
        try:
            if container.stopped:
                await bbs.remove_actual_lrp(item.key, instance)
            else:
                await bbs.crash_actual_lrp(item.key, instance, container.failure_reason)
        except BBSError as error:
            logger.info(f"failed-to-{verb}-actual-lrp", {"error": {"message": str(error)}})

    def _net_info(self, container: Container) -> ActualLRPNetInfo:
        network, request = container.network, container.request
        assert network is not None
        assert request is not None
        ports = tuple(PortMapping(port, network.host_ports.get(port, 0)) for port in request.ports)
        by_instance = self._config.advertise_preference_for_instance_address
        return ActualLRPNetInfo(
            address=network.host_address,
            ports=ports or None,
            instance_address=network.container_address,
            preferred_address="INSTANCE" if by_instance else "HOST",
        )


def _logged(net_info: ActualLRPNetInfo) -> dict[str, object]:
    """The shape of 2016, whose keys happen to be in sorted order."""
    ports = [
        {"container_port": port.container_port, "host_port": port.host_port}
        for port in net_info.ports or ()
    ]
    return {"address": net_info.address, "ports": ports}
