"""The words that the terminal and the page share."""

from collections import Counter
from datetime import UTC, datetime

from rep.base.text import count
from rep.lager.summary.model import Finding, Summary
from rep.lager.timeline.wording import duration

_NAMES_SHOWN = 3


def title(finding: Finding) -> str:
    """Says what happened, as in `web crashed 5 times`."""
    number, subject = finding.count, finding.subject
    cells = finding.cells[0] if len(finding.cells) == 1 else count(len(finding.cells), "cell")
    times = f" {number:,} times" if number > len(finding.cells) else ""
    tasks = f"Task {finding.guids[0]}" if len(finding.guids) == 1 else count(number, "task")
    again = f" {number:,} times" if len(finding.guids) == 1 and number > 1 else ""
    work = f"{count(number, 'instance')} of {subject}" if subject else count(number, "container")
    were = "was" if number == 1 else "were"
    return {
        "silent": f"{cells} fell silent{times}",
        "bbs-outage": f"{cells} could not reach the BBS{times}",
        "unhealthy": f"{cells} was unhealthy{times}",
        "agent-failure": f"The agent of {cells} failed{times}",
        "lost-presence": f"{cells} lost its presence{times}",
        "evacuation-timeout": f"{cells} ran out of time to evacuate{times}",
        "unclean-restart": f"{cells} restarted without shutting down{times}",
        "failed-creates": f"{cells} could not create {count(number, 'container')}",
        "crash": f"{subject or 'An app'} crashed{f' {number:,} times' if number > 1 else ''}",
        "failed-task": f"{tasks} failed{again}",
        "lost": f"{work} {were} lost",
        "rejected-task": f"{tasks} {'was' if again else were} rejected{again}",
        "not-started": f"{work} could not be started",
        "refused": f"{cells} refused {count(number, 'container')}",
        "interrupted": f"{work} {were} ended by a shutdown",
        "unknown": f"The log does not show what became of {work}",
        "error": f"{count(number, 'error')} of {_short(subject) or 'other kinds'}",
        "evacuation": f"{cells} {'began to evacuate' if finding.ongoing else 'evacuated'}{times}",
        "restart": f"{cells} restarted{times}",
        "shutdown": f"{cells} shut down",
    }[finding.kind]


def when(finding: Finding, summary: Summary) -> str:
    """Gives a finding's times, as in `09:12:03 to 09:14:10 (2m 07s)`."""
    first, last = (clock(ns, summary) for ns in (finding.first_ns, finding.last_ns))
    lasted = duration(finding.longest_ns)
    if finding.count > 1:
        lasted = f"the longest {lasted}"
    if finding.ongoing:
        return f"from {first}, with no end in the log ({lasted} so far)"
    span = first if first == last else f"{first} to {last}"
    return f"{span} ({lasted})" if finding.longest_ns else span


def where(finding: Finding) -> str:
    """Names the cells and containers that the title does not."""
    cells, guids, apps = finding.cells, finding.guids, [] if finding.subject else finding.apps
    parts = [
        "" if len(cells) == 1 and cells[0] in finding.title else f"on {_some(cells)}",
        f"{'apps' if len(apps) > 1 else 'app'} {_some(apps)}" if apps else "",
    ]
    if guids and f"Task {guids[0]} " not in finding.title:
        parts.append(f"{'such as ' if len(guids) > 1 else ''}{guids[0]}")
    return "; ".join(filter(None, parts))


def heading(summary: Summary) -> str:
    """Says what was read."""
    start, end = (_utc(ns) for ns in (summary.from_ns, summary.until_ns))
    until = f"{end:%T}" if start.date() == end.date() else f"{end:%F %T}"
    read = f"{count(len(summary.cells), 'cell')}, {count(summary.lines, 'line')}"
    return f"{read}, {start:%F %T} to {until} UTC ({duration(summary.until_ns - summary.from_ns)})"


def totals(summary: Summary) -> str:
    total = sum(summary.containers.values())
    outcomes = ", ".join(f"{n:,} {name}" for name, n in summary.containers.items())
    return f"{count(total, 'container')}: {outcomes}." if total else "No container ran."


def verdict(summary: Summary) -> str:
    """Counts the findings by severity."""
    severities = Counter(finding.severity for finding in summary.findings)
    counts = ", ".join(
        f"{n:,} critical" if name == "critical" else count(n, name)
        for name, n in severities.items()
    )
    if counts:
        return f"{count(severities.total(), 'finding')}: {counts}."
    # Logs that hide something, or a selection that holds nothing, are no proof that all was well.
    return "Nothing went wrong." if summary.cells and not summary.notes else "No findings."


def clock(ns: int, summary: Summary) -> str:
    """Gives a time of day, with its date unless the whole summary is of that day."""
    moment = _utc(ns)
    is_one_day = _utc(summary.from_ns).date() == moment.date() == _utc(summary.until_ns).date()
    return f"{moment:%T}" if is_one_day else f"{moment:%F %T}"


def _utc(ns: int) -> datetime:
    return datetime.fromtimestamp(ns // 10**9, UTC)


def _short(message: str) -> str:
    parts = message.split(".")
    return message if len(parts) <= 3 else f"*.{'.'.join(parts[-2:])}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (" and others" if len(names) > _NAMES_SHOWN else "")
