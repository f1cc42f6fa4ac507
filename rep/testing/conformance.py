"""`RepConformance`: the trials of `rep conformance`, run inside a test's process."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from typing import Self

_USUAL_AUCTIONEER = "http://127.0.0.1:9016"
_START_TIMEOUT_S = 30


class RepConformance:
    """The bench of `rep conformance`, running on free ports while its `with` block lasts.

    Settings are `listen`, `tls`, `listen_tls`, `listen_locket` and `state_dir`, as the flags.
    """

    url: str
    """Where the auctioneer finds the BBS, `/api` and the cells."""
    cfdot_env: dict[str, str]
    """With `tls=True`, the BBS's URL and the files of the certificates."""

    def __init__(self, auctioneer: str = _USUAL_AUCTIONEER, **settings: object) -> None:
        self.auctioneer = auctioneer
        """The auctioneer's URL. Set it later if the auctioneer needs `url` to start."""
        self._settings = settings
        self._stack = ExitStack()
        self._listening = ""

    def __enter__(self) -> Self:
        from rep.testing.background import bench_in_background

        settings = {"auctioneer": self.auctioneer, **self._settings}
        self._bench, self._loop = self._stack.enter_context(bench_in_background(settings))
        self.url, self.cfdot_env = self._bench.served.url, self._bench.served.cfdot_env
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def check(self, trial: str, *, strict: bool = False, patience_s: float = 3) -> None:
        """Plays the trial of that name, and raises `AssertionError` with the evidence if it fails.

        Unless `strict`, a trial that is only good gives a warning instead.
        """
        __tracebackhide__ = True
        import asyncio

        from rep.conformance.results import Result
        from rep.conformance.trials import find

        chosen, caller = find(trial), self._bench.caller(self.auctioneer)

        async def play() -> Result:
            if self._listening != self.auctioneer:
                self._listening = self.auctioneer  # Only the first trial waits for it.
                await caller.wait_until_listening(_START_TIMEOUT_S)
            return await self._bench.play(chosen, caller, patience_s)

        result = asyncio.run_coroutine_threadsafe(play(), self._loop).result()
        if result.outcome != "passed":
            heading = f"{result.name} ({result.level}): {result.summary}"
            text = "\n".join([heading, *result.explanation()])
            if result.spoils_verdict(strict=strict):
                raise AssertionError(text)
            warnings.warn(text, stacklevel=2)
