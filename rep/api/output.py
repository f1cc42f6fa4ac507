"""`/api/output`: one container's output, or that of all an LRP's instances together."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress

import msgspec
from aiohttp import web
from msgspec.structs import replace

from rep.api.records import UNFINISHED, missing, next_change
from rep.api.replies import APIError, flag, number, stream
from rep.backends.protocol import Stream
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.api import Frame
from rep.model.records import TaskState
from rep.output.envelope import Envelope, Origin
from rep.output.store import OutputStore
from rep.output.stream import Output

MAX_INSTANCES = 100


class OutputRoutes:
    def __init__(self, bbs: EmbeddedBBS, output: OutputStore) -> None:
        self._bbs = bbs
        self._output = output

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/output/{guid}", self._read, allow_head=False)]

    async def _read(self, request: web.Request) -> web.StreamResponse:
        guid, index = request.match_info["guid"], number(request, "index")
        bbs, follow = self._bbs, flag(request, "follow")
        merged = guid in bbs.desired and (flag(request, "all") or index is not None)
        expected = follow and flag(request, "expect") and guid not in bbs.desired
        if not (expected or self._output.find(guid) or guid in bbs.tasks or guid in bbs.desired):
            raise missing(bbs, "task or instance", guid)
        frames, until_result = flag(request, "frames"), flag(request, "until_result")
        response = stream("application/x-ndjson" if frames else "text/plain; charset=utf-8")
        verbose, tail = flag(request, "verbose"), number(request, "tail")
        writer = _Writer(response.write, frames=frames, verbose=verbose, tail=tail)
        with suppress(ConnectionError):
            await response.prepare(request)
            if expected and guid not in bbs.tasks:
                await self._next_event(lambda event: _creates(event, guid))
            if merged:
                await self._merge(guid, index, writer, follow=follow)
            elif guid in bbs.tasks:
                with self._result(guid) if until_result else nullcontext(_never) as until:
                    await self._copy_task(guid, writer, follow=follow, until=until)
            else:
                if follow and not self._output.find(guid):
                    await self._next_event(lambda event: _changes_instances(event, guid))
                await writer.copy(self._output.find(guid), guid, None, follow=follow)
        return response

    @contextmanager
    def _result(self, guid: str) -> Iterator[Callable[[], bool]]:
        """Yields a test of whether the task's steps have ended, and wakes its output's readers.

        A task that fails with no cause may have been cancelled, and then still be printing.
        """

        def is_known() -> bool:
            if (task := self._bbs.tasks.get(guid)) is None or task.state in UNFINISHED:
                return False
            return not task.failed or task.failure_cause is not None

        def wake(event: events.Event) -> None:
            is_its = isinstance(event, events.TaskChanged) and event.after.task_guid == guid
            if is_its and (output := self._output.find(guid)):
                output.wake()

        stop = self._bbs.listen(wake)
        try:
            yield is_known
        finally:
            stop()

    async def _copy_task(
        self, guid: str, writer: "_Writer", *, follow: bool, until: Callable[[], bool]
    ) -> None:
        """Writes a task's output. If a cell hands the task back, the next attempt's follows."""
        task, copied = self._bbs.tasks.get(guid), None
        with suppress(APIError):  # It was removed meanwhile.
            while task:
                waiting = follow and task.state is TaskState.PENDING
                if (output := self._output.find(guid)) is not copied and (output or not waiting):
                    await writer.copy(copied := output, guid, None, follow=follow, until=until)
                    task = self._bbs.tasks.get(guid)
                elif waiting and not (self._bbs.bare and copied):
                    task = await next_change(self._bbs, guid)
                else:
                    return

    async def _next_event(self, wanted: Callable[[events.Event], bool]) -> None:
        with self._bbs.subscribe(wanted) as changes:
            await anext(changes, None)

    async def _merge(
        self, guid: str, index: int | None, writer: "_Writer", *, follow: bool
    ) -> None:
        """Writes the output of an LRP's instances. With `follow`, new instances join in."""
        if not follow:
            instances = self._instances(guid, index)
            for instance, at in list(instances.items())[:MAX_INSTANCES]:
                await writer.copy(self._output.find(instance), instance, at, follow=False)
            if len(instances) > MAX_INSTANCES:
                await writer.mark_left_out(guid)
            return
        jobs: dict[str, asyncio.Task[None]] = {}
        changed, was_over_limit = asyncio.Event(), False
        stop = self._bbs.listen(
            lambda event: changed.set() if _changes_instances(event, guid) else None
        )
        try:
            async with asyncio.TaskGroup() as group:
                while guid in self._bbs.desired:
                    changed.clear()
                    instances = self._instances(guid, index)
                    jobs = {k: job for k, job in jobs.items() if k in instances or not job.done()}
                    room = MAX_INSTANCES - sum(1 for job in jobs.values() if not job.done())
                    waiting = [each for each in instances if each not in jobs]
                    for instance in waiting[:room]:
                        output, at = self._output.find(instance), instances[instance]
                        jobs[instance] = group.create_task(
                            writer.copy(output, instance, at, follow=True)
                        )
                    if len(waiting) > room and not was_over_limit:
                        await writer.mark_left_out(guid)
                    was_over_limit = len(waiting) > room
                    await changed.wait()
        except* ConnectionError:
            pass
        finally:
            stop()

    def _instances(self, guid: str, index: int | None) -> dict[str, int]:
        """Maps instance guids to indexes. An index that has crashed or stopped adds its last."""
        actuals = self._bbs.actual_lrps(process_guid=guid, index=index)
        # An instance loses its record first, and its output ends once its container has gone.
        recorded = {actual.instance_guid for actual in actuals}
        still_open = self._output.newest_open(guid).items()
        ending = {at: instance for at, instance in still_open if instance not in recorded}
        last = {**self._output.last_ended(guid), **ending}
        if not actuals:
            return {last[at]: at for at in sorted(last) if index in (None, at)}
        found: dict[str, int] = {}
        for actual in sorted(actuals, key=lambda actual: (actual.index, not actual.serving)):
            is_down = actual.crash_count or not actual.instance_guid
            if actual.index in last and is_down and not actual.serving:
                found[last[actual.index]] = actual.index
            if actual.instance_guid:
                found[actual.instance_guid] = actual.index
        return found


def _never() -> bool:
    return False


def _creates(event: events.Event, guid: str) -> bool:
    return isinstance(event, events.TaskCreated) and event.task.task_guid == guid


def _changes_instances(event: events.Event, guid: str) -> bool:
    """Whether an instance of the LRP is claimed or crashes, or the LRP is removed."""
    match event:
        case events.ActualLRPInstanceChanged(before, after):
            return after.process_guid == guid and before.instance_guid != after.instance_guid
        case events.ActualLRPCrashed(key):
            return key.process_guid == guid
        case events.DesiredLRPRemoved(lrp):
            return lrp.process_guid == guid
    return False


class _Writer:
    """Writes containers' output to one response, as frames or as plain text."""

    def __init__(
        self,
        write: Callable[[bytes], Awaitable[None]],
        *,
        frames: bool,
        verbose: bool,
        tail: int | None,
    ) -> None:
        self._write = write
        self._frames = frames
        self._verbose = verbose
        self._tail = tail
        self._writing = asyncio.Lock()
        self._open_line_guid = ""
        """The guid of the instance that is in the middle of a line, if any."""

    async def copy(
        self,
        output: Output | None,
        guid: str,
        index: int | None,
        *,
        follow: bool,
        until: Callable[[], bool] = _never,
    ) -> None:
        """Writes one container's output. With an `index`, each line of text starts with it."""
        if output is None:
            return
        skip_bytes = await self._before_tail(output)
        envelopes = output.envelopes(verbose=self._verbose, follow=follow, until=until)
        async with aclosing(envelopes):
            async for each in envelopes:
                data, skip_bytes = each.data[skip_bytes:], max(0, skip_bytes - len(each.data))
                if data:
                    async with self._writing:
                        await self._write(self._render(replace(each, data=data), guid, index))

    async def mark_left_out(self, guid: str) -> None:
        """Writes a gap of the LRP as a whole: it has more instances than one response shows."""
        text = f"[only {MAX_INSTANCES} instances are shown; ask for the others by index]\n"
        gap = Envelope(data=text.encode(), stream=Stream.STDERR, origin=Origin.CELL, gap=True)
        async with self._writing:
            line_end = b"\n" if self._open_line_guid else b""
            self._open_line_guid = ""
            await self._write(line_end + self._render(gap, guid, None))

    async def _before_tail(self, output: Output) -> int:
        """Counts the bytes before the tail. It never suspends, so no output arrives meanwhile."""
        if self._tail is None:
            return 0
        kept = b"".join([data async for data in output.read(verbose=self._verbose, follow=False)])
        before, *last = kept.removesuffix(b"\n").rsplit(b"\n", self._tail)
        return min(len(before) + 1, len(kept)) if len(last) == self._tail else 0

    def _render(self, envelope: Envelope, guid: str, index: int | None) -> bytes:
        if self._frames:
            return msgspec.json.encode(frame_of(envelope, guid, index)) + b"\n"
        if index is None:
            return envelope.data
        label = b"[%d] " % index
        text = envelope.data.removesuffix(b"\n").replace(b"\n", b"\n" + label)
        if self._open_line_guid != guid:
            text = (b"\n" if self._open_line_guid else b"") + label + text
        self._open_line_guid = "" if envelope.data.endswith(b"\n") else guid
        return text if self._open_line_guid else text + b"\n"


def frame_of(envelope: Envelope, guid: str, index: int | None) -> Frame:
    origin, stream = envelope.origin, envelope.stream
    return Frame(
        guid=guid,
        index=index,
        stream=stream.value if origin is Origin.WORKLOAD else "cell",
        data=envelope.data,
        origin=origin.value,
        source_type=envelope.source_type,
        at=envelope.at_ns,
        routine=origin is Origin.CELL and stream is Stream.STDOUT,
        gap=envelope.gap,
    )
