"""What the BBS is told of a running instance."""

from rep.executor.container import Container
from rep.model.config import Config
from rep.model.records import ActualLRPNetInfo, ActualLRPStart, PortMapping


def start_report(container: Container, config: Config) -> ActualLRPStart:
    network, request = container.network, container.request
    assert network is not None
    assert request is not None
    ports = tuple(PortMapping(port, network.host_ports.get(port, 0)) for port in request.ports)
    by_instance = config.advertise_preference_for_instance_address
    return ActualLRPStart(
        net_info=ActualLRPNetInfo(
            address=network.host_address,
            ports=ports or None,
            instance_address=network.container_address,
            preferred_address="INSTANCE" if by_instance else "HOST",
        ),
        internal_routes=container.internal_routes,
        metric_tags=container.metric_tags,
        routable=container.routable,
        availability_zone=config.zone,
    )


def logged(report: ActualLRPStart) -> dict[str, object]:
    """A report as the Diego of 2016 logs it. Its keys happen to be in sorted order."""
    ports = [
        {"container_port": port.container_port, "host_port": port.host_port}
        for port in report.net_info.ports or ()
    ]
    return {"net_info": {"address": report.net_info.address, "ports": ports}}
