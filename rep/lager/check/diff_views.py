"""A difference between vocabularies as text, as JSON and as JUnit cases."""

from collections.abc import Iterator, Sequence
from typing import Any

from rep.base.junit import Case
from rep.base.text import count, one_line
from rep.lager.check.diff import Change, Difference, Vocabulary
from rep.lager.paint import painter

_MAX_NAME_WIDTH = 72
_MANY = 10


def as_text(difference: Difference, *, color: bool) -> Iterator[str]:
    """Yields a section for each sort of change. What breaks comes last, to stay on screen."""
    paint, changes = painter(color=color), difference.changes
    came, went = ([it for it in changes if it.change == sort] for sort in ("came", "went"))
    changed = [it for it in changes if it.change == "changed" and it.breaks]
    sections = (
        ("Came", "+", "green", _rows(came, difference)),
        ("Gained keys", "+", "green", _gains(difference)),
        ("Changed", "~", "yellow", _rows(changed, difference)),
        ("Went", "-", "red", _rows(went, difference)),
    )
    totals = []
    for title, sign, style, rows in sections:
        if not rows:
            continue
        totals.append(f"{len(rows):,} {title.lower()}")
        yield paint(title, "bold") + "\n"
        width = min(_MAX_NAME_WIDTH, max(len(name) for name, _, _ in rows))
        for name, detail, _ in rows:
            yield f"  {paint(f'{sign} {one_line(name):<{width}}', style)}  {one_line(detail)}\n"
        yield "\n"
    if difference.time_format_changed:
        totals.append("the time format changed")
        yield f"{paint('Time format', 'bold')}\n  {_formats(difference)}\n\n"
    if not all(each.certain for each in changes):
        yield "? marks a message that one log may lack only because it did not happen there.\n"
    sides = f"{_title(difference.before)} → {_title(difference.after)}"
    yield one_line(f"{sides}: {', '.join(totals) or 'no difference'}.") + "\n"


def as_json(difference: Difference) -> dict[str, Any]:
    def side(vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "name": vocabulary.name,
            "is_log": vocabulary.is_log,
            "vocabulary": vocabulary.year or "unknown",
            "time_formats": sorted(vocabulary.time_formats),
        }

    return {
        "before": side(difference.before),
        "after": side(difference.after),
        "breaks": difference.breaks,
        "changes": [
            each._asdict() | {"message": f"rep.{each.message}", "breaks": each.breaks}
            for each in difference.changes
        ],
    }


def as_cases(difference: Difference) -> Iterator[Case]:
    changed = difference.time_format_changed
    yield Case("time format", "failure" if changed else "passed", _formats(difference))
    for sort in ("went", "changed", "came"):
        for name, detail, members in _rows(
            [it for it in difference.changes if it.change == sort], difference
        ):
            text = "\n".join(f"rep.{each.message}" for each in members)
            yield Case(f"{name} {sort}", "failure" if members[0].breaks else "passed", detail, text)


def _rows(changes: Sequence[Change], difference: Difference) -> list[tuple[str, str, list[Change]]]:
    """Gives one row to the messages that end alike, and changed alike."""
    if not changes:
        return []
    # An ending must be long enough that no message on the other side has it.
    other = {"came": difference.before, "went": difference.after}.get(changes[0].change)
    taken = {it for name in difference.names(other) for it in _endings(name)} if other else set()
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in changes:
        name = next((f"*.{it}" for it in _endings(change.message)[1:-1] if it not in taken), "")
        groups.setdefault((name or f"rep.{change.message}", _detail(change)), []).append(change)
    rows = []
    for (name, detail), members in groups.items():
        many = f" ({count(len(members), 'message')})" if len(members) > 1 else ""
        rows.append((name, detail + many, members))
    return sorted(rows, key=lambda row: row[:2])


def _gains(difference: Difference) -> list[tuple[str, str, list[Change]]]:
    """Like `_rows`, but keys that many messages of one session gained have one row."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in difference.changes:
        if change.keys_came and not change.breaks:
            groups.setdefault((change.message.partition(".")[0], _detail(change)), []).append(
                change
            )
    few = [change for members in groups.values() if len(members) <= _MANY for change in members]
    return _rows(few, difference) + [
        (_shared_name(members), f"{detail} ({len(members):,} messages)", members)
        for (_, detail), members in groups.items()
        if len(members) > _MANY
    ]


def _shared_name(changes: Sequence[Change]) -> str:
    endings = {".".join(change.message.split(".")[-2:]) for change in changes}
    last = f".{endings.pop()}" if len(endings) == 1 else ""
    return f"rep.{changes[0].message.partition('.')[0]}.*{last}"


def _endings(name: str) -> list[str]:
    """Returns a name's last part, its last two, and so on. Dots after a space are text."""
    words, space, rest = name.partition(" ")
    parts = words.split(".")
    return [".".join(parts[-n:]) + space + rest for n in range(1, len(parts) + 1)]


def _detail(change: Change) -> str:
    before, after = " or ".join(change.levels_before), " or ".join(change.levels_after)
    if change.change != "changed":
        return (before or after) + ("" if change.certain else " ?")
    parts = [
        *([f"{before} → {after}"] if before != after else []),
        *(f"-{key}" for key in change.keys_went),
        *(f"+{key}" for key in change.keys_came),
        *(f"{key}: {old} → {new}" for key, (old, new) in change.types.items()),
    ]
    return ", ".join(parts)


def _formats(difference: Difference) -> str:
    sides = (difference.before, difference.after)
    return " → ".join(" and ".join(sorted(side.time_formats)) for side in sides)


def _title(side: Vocabulary) -> str:
    return f"{side.name} ({side.year})" if side.is_log and side.year else side.name
