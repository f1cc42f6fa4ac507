"""The workloads that a request names, for the routes that show several at once."""

from aiohttp import web
from msgspec import Struct

from rep.api.records import missing
from rep.api.replies import APIError, whole_number
from rep.base.pacing import paced_batches
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.apps import app_of
from rep.model.definitions import Definition


class Source(Struct, frozen=True):
    """A container, and what it runs for."""

    guid: str
    name: str
    """The guid of the LRP, or of the task."""
    index: int | None
    app: str
    """The pushed app that it is a part of, if any."""


class Selection:
    """Workloads, instances and pushed apps by name. With no names, it holds everything."""

    def __init__(self, wanted: set[tuple[str, int | None]], apps: set[str]) -> None:
        self.names = {name for name, _ in wanted}
        self.apps = apps
        """Those of the names that stand for all of an app's workloads."""
        self._wanted = wanted

    def __contains__(self, source: Source) -> bool:
        return (
            not self._wanted
            or source.app in self.apps
            or (source.name, None) in self._wanted
            or (source.name, source.index) in self._wanted
        )


async def selection_of(request: web.Request, bbs: EmbeddedBBS) -> Selection:
    """Reads each `name` of the query, which is NAME or NAME/INDEX. Refuses one that is unknown."""
    wanted = set(map(_split, request.query.getall("name", ())))
    whole, apps = {name for name, index in wanted if index is None}, set[str]()
    if whole:
        definitions: list[Definition] = [*bbs.desired.values(), *bbs.tasks.values()]
        async for batch in paced_batches(definitions):
            apps |= whole.intersection(map(app_of, batch)) - {""}
    for name, index in wanted:
        if name not in bbs.desired and name not in bbs.tasks and name not in apps:
            raise missing(bbs, "task or LRP", name)
        if index is not None and name not in bbs.desired:
            raise APIError(404, f'"{name}" is not an LRP, so it has no instance {index}')
    return Selection(wanted, apps)


def source_of(bbs: EmbeddedBBS, guid: str, process_guid: str, index: int | None) -> Source:
    """Describes a container. A task's has no `process_guid`."""
    definition = bbs.desired.get(process_guid) if process_guid else bbs.tasks.get(guid)
    return Source(guid, process_guid or guid, index, app_of(definition) if definition else "")


def _split(text: str) -> tuple[str, int | None]:
    name, slash, digits = text.partition("/")
    if slash and whole_number(digits) is None:
        raise APIError(400, f'name: "{text[:300]}" is not NAME or NAME/INDEX')
    return name, whole_number(digits)
