"""Groups occurrences into findings, in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from rep.lager.cells import LoggedCell
from rep.lager.summary.model import SEVERITIES, Finding, Kind, Occurrence, Period
from rep.lager.summary.wording import title

MAX_FINDINGS = 2000
MAX_NAMES = 100
MAX_PERIODS = 100
_MAX_BUCKETS = 2000
_SEVERAL = 3

# A finding of these kinds is about one cell. Any other gathers all the cells where it occurred.
_OF_ONE_CELL = frozenset[Kind](
    (
        "silent",
        "unhealthy",
        "agent-failure",
        "lost-presence",
        "evacuation-timeout",
        "unclean-restart",
        "failed-creates",
    )
)
_OF_ONE_APP = frozenset[Kind](("crash", "not-started"))
_FAILURES = frozenset[Kind](("crash", "failed-task", "lost", "rejected-task"))
# What differs between two errors of one cause: guids and digests, addresses, and durations.
_PARTICULARS = re.compile(r"[0-9a-f]{8}[0-9a-f-]{8,}|\d+(?:\.\d+){3}(?::\d+)?|[\d.]+[nµm]?s\b")
_OTHERS = "(other causes, not told apart)"

_Key = tuple[Kind, LoggedCell | None, str, str]


@dataclass(slots=True)
class _Group:
    finding: Finding
    cells: dict[LoggedCell | str, None] = field(default_factory=dict)


class Tally:
    """The findings so far, and how many containers failed when."""

    def __init__(self) -> None:
        self.bucket_ns = 10**9
        self.failures: Counter[int] = Counter()
        self._groups: dict[_Key, _Group] = {}

    def add(self, occurrence: Occurrence) -> None:
        group, place = self._group(occurrence), occurrence.place
        time_ns = place.time_ns
        finding, until_ns = group.finding, max(time_ns, occurrence.until_ns or 0)
        group.cells[occurrence.cell_id or occurrence.cell] = None
        finding.count += 1
        if time_ns < finding.first_ns:
            finding.first_ns, finding.file, finding.line = time_ns, place.file, place.line
        finding.last_ns = max(finding.last_ns, until_ns)
        finding.longest_ns = max(finding.longest_ns, until_ns - time_ns)
        finding.ongoing = finding.ongoing or occurrence.ongoing
        for names, name in ((finding.guids, occurrence.guid), (finding.apps, occurrence.app)):
            if name and len(names) < MAX_NAMES and name not in names:
                names.append(name)
        finding.periods.append(Period(time_ns, until_ns))
        if len(finding.periods) >= 2 * MAX_PERIODS:
            finding.periods = _merged(finding.periods)
        if occurrence.kind in _FAILURES:
            self._count_failure(time_ns)

    def findings(self) -> list[Finding]:
        """Returns the findings, worst first: by kind, then those that go on, then by count."""
        for group in self._groups.values():
            finding = group.finding
            finding.cells = sorted({it if isinstance(it, str) else it.name for it in group.cells})
            finding.periods = _merged(finding.periods)
            finding.title = title(finding)
        kinds = list(SEVERITIES)
        return sorted(
            (group.finding for group in self._groups.values() if _stands(group.finding)),
            key=lambda it: (kinds.index(it.kind), not it.ongoing, -it.count, it.first_ns),
        )

    def _group(self, occurrence: Occurrence) -> _Group:
        kind, cause = occurrence.kind, occurrence.cause
        subject = occurrence.app if kind in _OF_ONE_APP else occurrence.message
        # In an outage every call fails in its own words.
        alike = "" if kind == "bbs-outage" else _PARTICULARS.sub("", cause)
        key: _Key = kind, occurrence.cell if kind in _OF_ONE_CELL else None, subject, alike
        if key not in self._groups and len(self._groups) >= MAX_FINDINGS:
            key, subject, cause = (kind, None, "", _OTHERS), "", _OTHERS
        if key not in self._groups:
            place = occurrence.place
            finding = Finding(
                kind=kind,
                severity=SEVERITIES[kind],
                subject=subject,
                cause=cause,
                first_ns=place.time_ns,
                last_ns=place.time_ns,
                file=place.file,
                line=place.line,
            )
            self._groups[key] = _Group(finding)
        return self._groups[key]

    def _count_failure(self, time_ns: int) -> None:
        self.failures[time_ns - time_ns % self.bucket_ns] += 1
        while len(self.failures) > _MAX_BUCKETS:
            self.bucket_ns *= 2
            finer, self.failures = self.failures, Counter()
            for start_ns, number in finer.items():
                self.failures[start_ns - start_ns % self.bucket_ns] += number


def _stands(finding: Finding) -> bool:
    """Whether to report it. Failed creations point at a cell only if several apps have them."""
    if finding.kind != "failed-creates":
        return True
    return len(finding.apps or finding.guids) >= _SEVERAL


def _merged(periods: list[Period]) -> list[Period]:
    """Sorts periods, and joins those that overlap, and then the closest, to leave `MAX_PERIODS`."""
    periods = _joined(sorted(periods, key=lambda period: period.from_ns), gap_ns=0)
    if len(periods) <= MAX_PERIODS:
        return periods
    gaps = sorted(later.from_ns - earlier.until_ns for earlier, later in pairwise(periods))
    return _joined(periods, gap_ns=gaps[-MAX_PERIODS])


def _joined(periods: list[Period], *, gap_ns: int) -> list[Period]:
    joined = periods[:1]
    for period in periods[1:]:
        if period.from_ns - (last := joined[-1]).until_ns <= gap_ns:
            last.until_ns, last.count = (
                max(last.until_ns, period.until_ns),
                last.count + period.count,
            )
        else:
            joined.append(period)
    return joined
