"""What the BBS is told of a running instance."""

from msgspec.structs import replace

from rep.executor.container import Container
from rep.executor.proxied import port_mappings
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.config import Config
from rep.model.records import ActualLRPNetInfo, ActualLRPStart


def start_report(container: Container, config: Config) -> ActualLRPStart:
    network = container.network
    assert network is not None
    ports = port_mappings(container, network)
    by_instance = config.advertise_preference_for_instance_address
    return ActualLRPStart(
        net_info=ActualLRPNetInfo(
            address=network.host_address,
            ports=ports or None,
            instance_address=network.container_address,
            instance_ipv6_address=network.container_ipv6_address,
            preferred_address="INSTANCE" if by_instance else "HOST",
        ),
        internal_routes=container.internal_routes,
        metric_tags=container.metric_tags,
        routable=container.routable,
        availability_zone=config.zone,
    )


def logged_net_info(report: ActualLRPStart, logger: Logger) -> object:
    """A report's `net_info` as the log has it. The short form's keys are in sorted order."""
    if logger.has(Trait.WHOLE_NET_INFO):
        return replace(report.net_info, ports=report.net_info.ports or ())
    ports = [
        {"container_port": port.container_port, "host_port": port.host_port}
        for port in report.net_info.ports or ()
    ]
    return {"address": report.net_info.address, "ports": ports}
