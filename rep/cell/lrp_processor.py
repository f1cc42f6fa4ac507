"""Takes an LRP instance from its reservation to its end. Restarting one is the BBS's job."""

from contextlib import suppress

from rep.bbs.errors import ActualLRPTransitionError, BBSError, RefusedError, ResourceNotFoundError
from rep.cell import run_request
from rep.cell.lrp_report import logged_net_info, start_report
from rep.cell.processor import Processor
from rep.executor.container import Container, State
from rep.lager.logger import Logger
from rep.model.auction import LRPItem
from rep.model.gojson import DecodeError
from rep.model.records import internal_routes
from rep.model.validation import InvalidDefinitionError


class LRPProcessor(Processor):
    """Keeps the BBS's record of an instance in step with its container."""

    async def process(self, container: Container, item: LRPItem, logger: Logger) -> None:
        keys = {"lrp-key": item.key, "lrp-instance-key": self._instance(item)}
        logger = logger.session("ordinary-lrp-processor", keys)
        logger = logger.session(f"process-{container.state}-container")
        match container.state:
            case _ if container.deleting:
                await self._delete(container, logger)
            case State.RESERVED:
                if await self._claim(container, item, logger):
                    await self._run_desired(container, item, logger)
            case State.INITIALIZING | State.CREATED:
                await self._claim(container, item, logger)
            case State.RUNNING:
                await self._report_running(container, item, logger)
            case State.COMPLETED:
                if await self._report_end(container, item, logger):
                    await self._delete(container, logger)

    async def _claim(self, container: Container, item: LRPItem, logger: Logger) -> bool:
        """Tells the BBS that the instance is this cell's. Gives whether it agreed."""
        with suppress(BBSError):  # The next sync tries again.
            try:
                await self._bbs(container, logger).claim_actual_lrp(item.key, self._instance(item))
                self._executor.confirm(container)
                return True
            except ActualLRPTransitionError:
                await self._delete(container, logger)
            except ResourceNotFoundError:
                if self._executor.is_unconfirmed(container):  # Removed while the cell was away.
                    await self._delete(container, logger)
        return False

    async def _run_desired(self, container: Container, item: LRPItem, logger: Logger) -> None:
        """Fetches the LRP's definition, and has the executor run it."""
        try:
            desired = await self._bbs(container, logger).desired_lrp(item.process_guid)
        except BBSError as error:
            logger.error("failed-to-fetch-desired", error)
            return
        desired = self._client.fallback_lrp(item.process_guid, item.index) or desired
        pins = self._client.pins(item.process_guid, item.index)
        try:
            container.internal_routes = internal_routes(desired)
            request = run_request.for_lrp(pins.redirected(desired), item)
        except (DecodeError, InvalidDefinitionError) as error:  # A real BBS checks neither.
            logger.error("failed-to-construct-run-request", error)
            about = "invalid internal routes: " if isinstance(error, DecodeError) else ""
            self._fail_reservation(container, f"{about}{error}")
            return
        container.metric_tags = run_request.metric_tags(desired, item)
        self._run(container, request, pins, logger)

    async def _report_running(self, container: Container, item: LRPItem, logger: Logger) -> None:
        """Tells the BBS that the instance runs, and stops it if the BBS does not want it."""
        report = start_report(container, self._config)
        data = {"net_info": logged_net_info(report, logger), "routable": report.routable}
        logger.info("bbs-start-actual-lrp", data)
        bbs = self._bbs(container, logger)
        with suppress(BBSError):
            try:
                await bbs.start_actual_lrp(item.key, self._instance(item), report)
                self._executor.confirm(container)
            except ActualLRPTransitionError:
                self._stop(container, logger)

    async def _report_end(self, container: Container, item: LRPItem, logger: Logger) -> bool:
        """Reports a stop or a crash. Gives whether the container may now be deleted."""
        bbs, instance = self._bbs(container, logger), self._instance(item)
        verb = "remove" if container.stopped else "crash"
        try:
            if container.stopped:
                await bbs.remove_actual_lrp(item.key, instance)
            else:
                reason, cause = container.failure_reason, container.failure_cause
                await bbs.crash_actual_lrp(item.key, instance, reason, cause)
        except BBSError as error:
            logger.info(f"failed-to-{verb}-actual-lrp", {"error": {"message": str(error)}})
            return container.stopped or isinstance(error, RefusedError)
        return True
