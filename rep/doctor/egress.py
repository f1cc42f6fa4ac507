"""Checks that egress rules can be enforced, by running the helper as the cell would."""

from collections.abc import Iterator

from rep.backends.docker.engine import Engine
from rep.backends.docker.firewall import Firewall
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.threads import Threads
from rep.backends.protocol import Capability
from rep.doctor.finding import Finding
from rep.doctor.trials import try_image
from rep.model.config import Config

_HELPER = "egress_helper_image to an image or a tar with iptables"


def check_egress(config: Config) -> Iterator[Finding]:
    if config.egress_default == "allow":
        detail = 'egress_default is "allow", so containers reach whatever the engine lets them'
        if config.bbs_address:
            fix = f'To enforce security groups, set it to "deny", and {_HELPER}.'
            yield Finding("warn", detail, fix)
        else:
            yield Finding("skip", detail)
        return

    async def trial(engine: Engine, threads: Threads, inventory: Inventory, image_id: str) -> None:
        await Firewall(engine, threads, inventory).check(image_id)

    image = config.egress_helper
    fix = f"Set {_HELPER}. Until then the cell starts, but refuses to create any container."
    yield try_image(config, Capability.EGRESS_RULES, image, trial, fix) or Finding(
        "ok", f"{image} can set a container's egress rules"
    )
