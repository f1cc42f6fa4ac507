"""Runs `rep`, and appends to a file the CPU time of each long turn of its event loop.

Usage: python -m benchmarks.support.turns FILE ARGUMENT...
"""

import selectors
import sys
import time
from pathlib import Path

_SHORTEST_S = 0.005


def main() -> None:
    with Path(sys.argv.pop(1)).open("a", buffering=1) as turns:

        class TimingSelector(selectors.DefaultSelector):
            """A turn is all that the loop does between two calls of `select`."""

            began_s = 0.0

            def select(
                self, timeout: float | None = None
            ) -> list[tuple[selectors.SelectorKey, int]]:
                # The whole process's time, since another thread holds the loop if it has the GIL.
                if self.began_s and (took_s := time.process_time() - self.began_s) > _SHORTEST_S:
                    print(took_s, file=turns)
                events = super().select(timeout)
                self.began_s = time.process_time()
                return events

        selectors.DefaultSelector = TimingSelector
        from rep.cli import main as rep

        rep()


if __name__ == "__main__":
    main()
