"""Switches the enforcement of egress rules on for a cell. Its code is imported only if it is."""

from rep.backends.protocol import Backend, BackendError
from rep.executor.extensions.extension import Extension
from rep.lager.logger import Logger
from rep.model.config import Config


async def open_egress(config: Config, backend: Backend, logger: Logger) -> Extension | None:
    """The extension that a cell needs for `egress_default`, if any.

    A helper that does not work is logged, but switches nothing off: no container can then be made.
    """
    if config.egress_default == "allow":
        return None
    from rep.executor.extensions.egress import EgressRules

    try:
        await backend.check_firewall(config.egress_helper)
    except BackendError as error:
        logger.error("cannot-enforce-egress-rules", error)
    return EgressRules(config.egress_helper)
