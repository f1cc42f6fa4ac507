"""Holds each container to its egress rules, on a cell whose `egress_default` is `deny`."""

from rep.backends import protocol as backends
from rep.base.pacing import paced
from rep.executor.container import Container, RunRequest
from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan
from rep.executor.steps.forbidden import ForbiddenStep
from rep.executor.steps.step import Step
from rep.lager.logger import Logger
from rep.model.egress import egress_problems

MAX_ENTRIES = 10_000
"""The most destinations and ports that one container's rules may have, in all."""
_NOTE = "egress"
"""Marks a container that was created with a firewall."""


class EgressRules(Extension):
    """Asks the backend for a firewall in every container, and lets none run without one."""

    def __init__(self, helper_image: str) -> None:
        self._helper_image = helper_image

    async def prepare(self, plan: Plan) -> None:
        if problem := await _problem(plan.request):
            plan.logger.error("invalid-egress-rule", CreateError(problem))
            raise CreateError(f"failed to create container: {problem}")
        plan.needs.add(backends.Capability.EGRESS_RULES)
        plan.egress = backends.Egress(plan.request.egress_rules, self._helper_image)
        plan.notes[_NOTE] = ("deny",)

    def around(
        self, tree: Step, record: Container, container: backends.Container, logger: Logger
    ) -> Step:
        """Stops an adopted container with no firewall. Its open connections rule out adding one."""
        why = 'it was created with no egress rules, and egress_default is now "deny"'
        return tree if _NOTE in record.notes else ForbiddenStep(tree, why)


async def _problem(request: RunRequest) -> str:
    """Why a container could not be held to its rules. Empty if it can."""
    if request.privileged:
        return 'a privileged container could undo its egress rules, and egress_default is "deny"'
    rules = request.egress_rules
    commas = sum(text.count(",") for rule in rules for text in rule.destinations)
    if commas + sum(len(rule.destinations) + len(rule.ports) for rule in rules) > MAX_ENTRIES:
        return f"egress_rules: has more than {MAX_ENTRIES:,} destinations and ports"
    async for i, rule in paced(enumerate(rules)):
        if problem := next(egress_problems(rule, f"egress_rules[{i}]"), None):
            return f"{problem.path}: {problem.why}"
    return ""
