"""Hands an evacuating cell's LRP instances back. A running one stays until it is replaced."""

from rep.bbs.errors import BBSError, RefusedError
from rep.cell.lrp_report import logged_net_info, start_report
from rep.cell.processor import Processor
from rep.executor.container import Container, State
from rep.lager.logger import Logger
from rep.model.auction import LRPItem


class EvacuationProcessor(Processor):
    """Takes the place of `LRPProcessor` while the cell evacuates."""

    async def process(self, container: Container, item: LRPItem, logger: Logger) -> None:
        logger = logger.session("evacuation-lrp-processor")
        logger = logger.session(f"process-{container.state}-container")
        if container.deleting or not await self._report(container, item, logger):
            await self._delete(container, logger)

    async def _report(self, container: Container, item: LRPItem, logger: Logger) -> bool:
        """Tells the BBS of the instance's state. Gives whether its container is to stay."""
        bbs, key, instance = self._bbs(container, logger), item.key, self._instance(item)
        state = container.state
        try:
            if state is State.RUNNING:
                failure = "failed-to-evacuate-running-actual-lrp"
                if not container.told_of_replacement:
                    container.told_of_replacement = True
                    self._executor.remark(container, "requesting replacement for instance")
                report = start_report(container, self._config)
                data = {"net_info": logged_net_info(report, logger)}
                logger.info("bbs-evacuate-running-actual-lrp", data)
                if keep := await bbs.evacuate_running_actual_lrp(key, instance, report):
                    self._executor.confirm(container)
                return keep
            if state is not State.COMPLETED:
                failure = "failed-to-unclaim-actual-lrp"
                await bbs.evacuate_claimed_actual_lrp(key, instance)
            elif container.stopped:
                failure = "failed-to-evacuate-stopped-actual-lrp"
                await bbs.evacuate_stopped_actual_lrp(key, instance)
            else:
                failure = "failed-to-evacuate-crashed-actual-lrp"
                reason, cause = container.failure_reason, container.failure_cause
                await bbs.evacuate_crashed_actual_lrp(key, instance, reason, cause)
        except BBSError as error:
            logger.error(failure, error, {"lrp-key": key})
            # Without an answer, the next sync asks again.
            return state is State.RUNNING or not isinstance(error, RefusedError)
        return False
