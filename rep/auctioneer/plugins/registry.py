"""Finds the plug-ins in a directory, and keeps workers for those in use."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rep.auctioneer.plugins.worker import PluginError, Worker
from rep.base.errors import did_you_mean
from rep.base.virtual import VirtualLoop
from rep.lager.logger import Logger
from rep.model.explanation import PluginInfo
from rep.model.placement_settings import PlacementSettings, PluginCall

MAX_FILES = 100


class _Listed(msgspec.Struct):
    """A plug-in class, as its worker describes it."""

    name: str
    description: str
    methods: tuple[str, ...]
    validation: str = ""


@dataclass(frozen=True, slots=True)
class Plugin:
    info: PluginInfo
    worker: Worker


class Registry:
    """The plug-ins that were found, and the workers of those that the settings use."""

    def __init__(self, settings: PlacementSettings) -> None:
        self._settings = settings
        self._loading = asyncio.Lock()
        self.loaded = False
        self._found: list[PluginInfo] = []
        self.in_use: dict[str, Plugin] = {}

    def listing(self) -> list[PluginInfo]:
        """Lists what the directory last held, and then any still in use after a failed reload."""
        used = [plugin.info for plugin in self.in_use.values()]
        listed = [*self._found, *(info for info in used if info not in self._found)]
        return [replace(info, in_use=info in used) for info in listed]

    @asynccontextmanager
    async def worker_of(self, name: str) -> AsyncIterator[Worker]:
        """Locks a plug-in's worker for the caller: the new one, if a reload came in the wait."""
        while True:
            worker = self.in_use[name].worker
            async with worker.lock:
                if worker is self.in_use[name].worker:
                    yield worker
                    return

    async def load(self, logger: Logger) -> None:
        """Loads every file in the directory, and switches to the new workers.

        Raises `PluginError` if the settings cannot be met, and then keeps the plug-ins in use.
        """
        async with self._loading:
            workers = [Worker(path) for path in await self._files()]
            in_use: dict[str, Plugin] = {}
            try:
                found = _unique([each for w in workers for each in await self._inspect(w, logger)])
                self._found = [plugin.info for plugin in found]
                calls = self._calls()
                in_use = {call.name: _choose(found, key, call, needs) for key, call, needs in calls}
            finally:
                for worker in workers:
                    if all(plugin.worker is not worker for plugin in in_use.values()):
                        worker.stop()
            old, self.in_use, self.loaded = self.in_use, in_use, True
            for plugin in old.values():
                await plugin.worker.retire()

    async def close(self) -> None:
        for plugin in self.in_use.values():
            await plugin.worker.retire()

    def _calls(self) -> list[tuple[str, PluginCall, tuple[str, ...]]]:
        """Lists each configured use: its key, its settings, and the methods that would serve."""
        calls: list[tuple[str, PluginCall, tuple[str, ...]]] = [
            (f"placement.plugins[{i}]", call, ("filter", "score"))
            for i, call in enumerate(self._settings.plugins)
        ]
        if balancer := self._settings.balancer:
            calls.append(("placement.balancer", balancer, ("balance",)))
        return calls

    async def _files(self) -> list[Path]:
        if not (directory := self._settings.plugin_dir):
            return []
        if isinstance(asyncio.get_running_loop(), VirtualLoop):  # Threads must stay out of it.
            return _python_files(directory)
        return await asyncio.to_thread(_python_files, directory)

    async def _inspect(self, worker: Worker, logger: Logger) -> list[Plugin]:
        try:
            listed = msgspec.convert(await worker.start(logger), list[_Listed])
            infos = [_info(each, worker.path.name) for each in listed]
            if not infos:
                raise PluginError("no class has do_filter, do_score or do_balance")
        except (PluginError, msgspec.ValidationError) as error:
            infos = [PluginInfo(name="", file=worker.path.name, error=str(error))]
            logger.error("failed-to-load", error, {"file": worker.path.name})
        return [Plugin(info, worker) for info in infos]


def _python_files(directory: str) -> list[Path]:
    try:
        paths = sorted(Path(directory).expanduser().absolute().iterdir())
    except (OSError, ValueError, RuntimeError) as error:
        raise PluginError(f"placement.plugin_dir: {error}") from error
    files = [path for path in paths if path.suffix == ".py" and path.name[0] not in "._"]
    if len(files) > MAX_FILES:
        raise PluginError(f"placement.plugin_dir: it holds over {MAX_FILES} Python files")
    return files


def _info(listed: _Listed, file: str) -> PluginInfo:
    parameters, problem = {}, ""
    for entry in filter(str.strip, listed.validation.split(";")):
        name, equals, pattern = entry.strip().partition("=")
        parameters[name] = pattern
        try:
            re.compile(pattern)
        except re.error as error:
            problem = f"properties_validation: {name}: {error}"
        if not (name and equals):
            problem = f'properties_validation: "{entry}" is not NAME=REGEX'
    return PluginInfo(
        name=listed.name,
        file=file,
        description=listed.description,
        methods=listed.methods,
        parameters=parameters,
        error=problem,
    )


def _unique(found: list[Plugin]) -> list[Plugin]:
    """Gives an error to each plug-in whose name is used twice."""
    counts = Counter(plugin.info.name for plugin in found)

    def checked(info: PluginInfo) -> PluginInfo:
        if not info.name or counts[info.name] == 1:
            return info
        files = " and ".join(each.info.file for each in found if each.info.name == info.name)
        return replace(info, error=f"the name is used in {files}")

    return [Plugin(checked(plugin.info), plugin.worker) for plugin in found]


def _choose(found: list[Plugin], key: str, call: PluginCall, needs: tuple[str, ...]) -> Plugin:
    """Finds the plug-in that a setting names, and checks its methods and its arguments."""
    named = {plugin.info.name: plugin for plugin in found if plugin.info.name}
    if (plugin := named.get(call.name)) is None:
        broken = "".join(f"; {p.info.file}: {p.info.error}" for p in found if not p.info.name)
        hint = broken or did_you_mean(call.name, named)
        raise PluginError(f'{key}.name: there is no plug-in "{call.name}"{hint}')
    info = plugin.info
    if info.error:
        raise PluginError(f"{key}.name: {call.name}: {info.error}")
    if not any(method in info.methods for method in needs):
        raise PluginError(f"{key}.name: {call.name} has no do_{' or do_'.join(needs)}")
    for name, value in call.text_args.items():
        if name not in info.parameters:
            known = ", ".join(info.parameters) or "none"
            raise PluginError(f"{key}.args.{name}: unknown to {call.name}, which takes {known}")
        if not re.fullmatch(info.parameters[name], value):
            raise PluginError(f'{key}.args.{name}: "{value}" must match {info.parameters[name]}')
    return plugin
