"""`rep lager check` and `rep lager schema`."""

import dataclasses
import json
from typing import TYPE_CHECKING

import click

from rep.base.text import count, printable
from rep.cli.terminal import BadUsageError, notice

if TYPE_CHECKING:
    from rep.lager.check import Report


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
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each file.")
@click.option("--list-rules", is_flag=True, help="List the rules, and exit.")
def check(
    files: tuple[str, ...],
    strict: bool,
    select: list[str],
    ignore: list[str],
    as_json: bool,
    list_rules: bool,
) -> None:
    """Check that a log could have come from Diego's rep.

    FILE may be - for stdin. Exits 0 if every file conforms, 1 if one does not, and 2 if one
    cannot be read or holds no record. RULES are rule ids, separated by commas.
    """
    from rep.lager.check import UnknownRuleError, check_log
    from rep.lager.lines import LogReadError, name_of

    if list_rules:
        _list_rules(as_json=as_json)
        return
    if not files:
        raise click.UsageError("Give a FILE, or - for stdin.")
    status = 0
    for file in files:
        name = name_of(file)
        try:
            report = check_log(file, strict=strict, select=select, ignore=ignore)
        except UnknownRuleError as error:
            raise BadUsageError(printable(f"{error} (--list-rules shows them all)")) from error
        except LogReadError as error:
            status = 2
            notice(str(error))
            if as_json:
                click.echo(json.dumps({"file": name, "conforms": False, "error": str(error)}))
            continue
        status = max(status, 0 if report.conforms else 1)
        if as_json:
            click.echo(json.dumps({"file": name, **dataclasses.asdict(report)}))
        else:
            _show(name, report)
    raise click.exceptions.Exit(status)


@click.command()
def schema() -> None:
    """Print the rules and the known log messages as JSON.

    This is what `rep lager check` holds a log to: its rules, messages, keys and their order.
    """
    from rep.lager.check.schema import schema

    click.echo(json.dumps(schema(), indent=1))


def _list_rules(*, as_json: bool) -> None:
    from rep.lager.check.schema import schema

    for rule in schema()["rules"]:
        click.echo(json.dumps(rule) if as_json else "{id:16} {severity:8} {summary}".format(**rule))


def _show(name: str, report: "Report") -> None:
    for finding in report.findings:
        click.echo(printable(str(finding)))
    facts = [f"{report.vocabulary} vocabulary", count(report.records, "record")]
    for severity in ("error", "warning"):
        if shown := sum(1 for finding in report.findings if finding.severity == severity):
            facts.append(count(shown, severity))
    if report.omitted:
        facts.append(f"{report.omitted:,} more not shown")
    result = "conforms" if report.conforms else "does not conform"
    click.echo(printable(f"{name}: {result} ({', '.join(facts)})"))
