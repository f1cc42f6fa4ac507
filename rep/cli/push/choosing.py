"""Chooses the buildpacks that an app is staged with, and has the cluster keep them."""

from collections.abc import Collection, Iterator
from pathlib import Path

from rep.base.errors import RepError, did_you_mean
from rep.cli.push.fetching import fetched, shown
from rep.cli.push.sending import send_packed
from rep.cli.push.shelf import Shelf
from rep.cli.status import Status
from rep.web.client import Client
from rep.workloads.push.app import App
from rep.workloads.push.buildpacks import OFFICIAL, is_url
from rep.workloads.push.staging import Buildpack


class Choice:
    """The buildpacks that an app names, or else those that might claim its files."""

    def __init__(
        self, client: Client, status: Status, app: App, files: Collection[str], *, base_url: str
    ) -> None:
        """`base_url` is empty if the official buildpacks could not run on this cluster."""
        self._client = client
        self._status = status
        self._app = app
        self._base_url = base_url
        self._shelf = Shelf(client, status)
        self._sources = app.buildpacks or self._candidates(files)
        self.identity = [self._identity(each) for each in self._sources]
        """Changes whenever a buildpack does, as far as that is known without the network."""

    def rounds(self) -> Iterator[list[Buildpack]]:
        """Yields the buildpacks to stage with, and then others if none of those claims the app.

        So an official one is fetched only once all that come before it have said no.
        """
        ready: list[Buildpack] = []
        for source in self._sources:
            if ready and not self._app.buildpacks and self._is_absent(source):
                yield ready
                ready = []
            ready.append(self._sent(source))
        yield ready

    def _candidates(self, files: Collection[str]) -> tuple[str, ...]:
        stack = self._app.stack
        added = [each.name for each in self._shelf.kept if each.added and each.stack in ("", stack)]
        own = [name for name in added if name not in OFFICIAL]
        official = [name for name, x in OFFICIAL.items() if name in added or x.may_claim(files)]
        if not (own or official):
            raise RepError(
                "no buildpack is known for these files; name one with -b, such as "
                "binary_buildpack. For a static site, add an empty file called Staticfile."
            )
        return tuple(dict.fromkeys((*own, *official)))

    def _identity(self, source: str | Path) -> str:
        if isinstance(source, Path):
            with fetched(source, self._status) as content:
                return content.digest()
        if is_url(source):
            return source
        kept = self._shelf.find(source, self._app.stack)
        if not kept and source not in OFFICIAL:
            known = [*OFFICIAL, *(each.name for each in self._shelf.kept)]
            hint = did_you_mean(source, set(known) - {source})
            raise RepError(
                f'there is no buildpack "{source}" for {self._app.stack}{hint}\n'
                f"`rep buildpacks add` adds one. For a directory, write ./{source}."
            )
        return kept.digest if kept and kept.added else source

    def _is_absent(self, source: str | Path) -> bool:
        return source in OFFICIAL and not self._shelf.find(str(source), self._app.stack)

    def _sent(self, source: str | Path) -> Buildpack:
        if isinstance(source, Path) or is_url(source):
            with fetched(source, self._status) as content:
                blob = f"tree-{content.digest()}"
                send_packed(self._client, self._status, content, blob=blob, what=shown(source))
            return Buildpack(shown(source), blob, installed=False)
        if not (kept := self._shelf.find(source, self._app.stack)):
            if not self._base_url:
                raise RepError(
                    f"{source} needs a real stack, and this cluster runs host processes; "
                    "start Docker, and then `rep up --backend docker`"
                )
            official, stack = OFFICIAL[source], self._app.stack
            kept = self._shelf.add_official(official, stack, self._base_url, asked=False)
        return Buildpack(source, kept.blob, installed=True)
