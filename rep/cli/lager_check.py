"""`rep lager check`, `rep lager diff` and `rep lager schema`."""

import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.base.text import count, printable
from rep.cli.lager_options import (
    color_option,
    print_chunks,
    protect_logs,
    reading,
    save,
    wants_color,
)
from rep.cli.terminal import BadUsageError, notice

if TYPE_CHECKING:
    from rep.base.junit import Case
    from rep.lager.check import Report
    from rep.lager.check.diff import Vocabulary

_YEARS = ("2016", "2024", "2026")
_TO_FORMAT = " to lager's format"

_junit = click.option(
    "--junit",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    is_flag=False,
    flag_value="-",
    metavar="[XML]",
    help="Also write the result to this file as JUnit XML. With - or no file, print only that.",
)


def _rule_ids(_ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [rule.strip() for value in values for rule in value.split(",")]


@click.command()
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option("--strict", is_flag=True, help="Treat warnings as errors.")
@click.option(
    "--select", multiple=True, metavar="RULES", callback=_rule_ids, help="Apply only these rules."
)
@click.option(
    "--ignore", multiple=True, metavar="RULES", callback=_rule_ids, help="Leave out these rules."
)
@click.option("--vocabulary", type=click.Choice(_YEARS), help="Require the log to be of this year.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each file.")
@_junit
@click.option("--list-rules", is_flag=True, help="List the rules, and exit.")
def check(
    files: tuple[str, ...],
    strict: bool,
    select: list[str],
    ignore: list[str],
    vocabulary: str | None,
    as_json: bool,
    junit: Path | None,
    list_rules: bool,
) -> None:
    """Check that a log could have come from Diego's rep.

    FILE may be - for stdin. Exits 0 if every file conforms, 1 if one does not, and 2 if one
    cannot be read or holds no record. RULES are rule ids, separated by commas. The lines of
    another component, such as the BBS, are held only to lager's format.
    """
    from rep.base.junit import Case
    from rep.lager.check import UnknownRuleError, check_log
    from rep.lager.check.catalogue import load_catalogue
    from rep.lager.check.junit import cases_of
    from rep.lager.lines import LogReadError, name_of

    if list_rules:
        _list_rules(as_json=as_json)
        return
    prints_xml = _prepare_junit(junit, files, as_json=as_json)
    if not files:
        raise click.UsageError("Give a FILE, or - for stdin.")
    rules = [rule for rule in select or load_catalogue().document.rules if rule not in ignore]
    suites: list[tuple[str, Sequence[Case]]] = []
    status = 0
    for file in files:
        name = name_of(file)
        try:
            report = check_log(
                file, strict=strict, select=select, ignore=ignore, vocabulary=vocabulary
            )
        except UnknownRuleError as error:
            raise BadUsageError(printable(f"{error} (--list-rules shows them all)")) from error
        except LogReadError as error:
            status = 2
            notice(str(error))
            suites.append((name, [Case("readable", "error", str(error))]))
            if as_json:
                click.echo(json.dumps({"file": name, "conforms": False, "error": str(error)}))
            continue
        status = max(status, 0 if report.conforms else 1)
        if junit:
            suites.append((name, list(cases_of(report, rules))))
        if as_json:
            click.echo(json.dumps({"file": name, **dataclasses.asdict(report)}))
        elif not prints_xml:
            _show(name, report)
    _write_junit(junit, "rep lager check", suites)
    raise click.exceptions.Exit(status)


@click.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@click.option("--json", "as_json", is_flag=True, help="Print every message's change as JSON.")
@_junit
@color_option
def diff(before: str, after: str, as_json: bool, junit: Path | None, color: str) -> None:
    """List the messages, levels and keys that differ from A to B.

    Each is a log, - for stdin, or a year: 2016, 2024 or 2026. Exits 1 if something went or
    changed, which may break a parser or an alert, and 0 if things only came.
    """
    from rep.lager.check import diff_views
    from rep.lager.check.diff import compare

    if before == after == "-":
        raise click.UsageError("only one of A and B can be stdin")
    prints_xml = _prepare_junit(junit, (before, after), as_json=as_json)
    with reading():
        difference = compare(_vocabulary(before), _vocabulary(after))
    if as_json:
        click.echo(json.dumps(diff_views.as_json(difference)))
    elif not prints_xml:
        text = diff_views.as_text(difference, color=wants_color(color))
        print_chunks(line.encode() for line in text)
    if junit:
        suite = f"{before} to {after}", list(diff_views.as_cases(difference))
        _write_junit(junit, "rep lager diff", [suite])
    raise click.exceptions.Exit(1 if difference.breaks else 0)


@click.command()
def schema() -> None:
    """Print the rules and the known log messages as JSON.

    This is what `rep lager check` holds a log to: its rules, messages, keys and their order.
    """
    from rep.lager.check.schema import schema

    click.echo(json.dumps(schema(), indent=1))


def _vocabulary(argument: str) -> "Vocabulary":
    from rep.lager.check.diff import vocabulary_of_log, vocabulary_of_year

    if argument in _YEARS:
        return vocabulary_of_year(argument)
    if re.fullmatch(r"20\d\d", argument) and not Path(argument).exists():
        raise BadUsageError(
            f"there is no vocabulary of {argument}: choose from {', '.join(_YEARS)}"
        )
    return vocabulary_of_log(argument)


def _prepare_junit(path: Path | None, files: Sequence[str], *, as_json: bool) -> bool:
    """Checks `--junit`, and returns whether the XML goes to stdout."""
    if path != Path("-"):
        protect_logs("--junit", path, files)
        return False
    if as_json:
        raise click.UsageError("with --json, give --junit a file")
    return True


def _write_junit(
    path: Path | None, name: str, suites: "Sequence[tuple[str, Sequence[Case]]]"
) -> None:
    from rep.base.junit import junit

    if path == Path("-"):
        print_chunks([junit(name, suites).encode()])
    elif path:
        save("--junit", path, junit(name, suites))


def _list_rules(*, as_json: bool) -> None:
    from rep.lager.check.schema import schema

    for rule in schema()["rules"]:
        click.echo(json.dumps(rule) if as_json else "{id:16} {severity:8} {summary}".format(**rule))


def _show(name: str, report: "Report") -> None:
    for finding in report.findings:
        click.echo(printable(str(finding)))
    others = report.other_components
    is_reps = sum(others.values()) < report.records
    facts = [f"{report.vocabulary} vocabulary"] if is_reps else []
    facts.append(count(report.records, "record"))
    for severity in ("error", "warning"):
        if shown := sum(1 for finding in report.findings if finding.severity == severity):
            facts.append(count(shown, severity))
    if report.omitted:
        facts.append(f"{report.omitted:,} more not shown")
    result = "conforms" if report.conforms else "does not conform"
    # With --vocabulary, another component's log fails for being that, whatever its format.
    only_format = not is_reps and all(finding.rule != "vocabulary" for finding in report.findings)
    verdict = f"{result}{_TO_FORMAT if only_format else ''} ({', '.join(facts)})"
    if others:
        which = f"{sum(others.values()):,} of the records are" if is_reps else "It is"
        verdict += f". {which} not from rep but from {', '.join(others)}"
        if is_reps or only_format:
            verdict += ", so only the format's rules apply" + (" to them" if is_reps else "")
    click.echo(printable(f"{name}: {verdict}"))
