"""The findings and the report of a check, and the collector that bounds their number."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from rep.base.errors import RepError, did_you_mean
from rep.lager.check.notation import Severity

Vocabulary = Literal["2016", "2024", "2026", "mixed", "unknown"]

MAX_FINDINGS = 1000
_MAX_TEXT = 400


class UnknownRuleError(RepError):
    """`select` or `ignore` names a rule that does not exist."""


@dataclass(frozen=True, slots=True)
class Finding:
    """One departure from a rule. Its texts quote the log, control characters and all."""

    file: str
    line: int
    rule: str
    severity: Severity
    expected: str
    found: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}: {self.severity} [{self.rule}]"
        return f"{where} expected {self.expected}, found {self.found}"


@dataclass(frozen=True, slots=True)
class Report:
    """The result of checking one log."""

    conforms: bool
    vocabulary: Vocabulary
    records: int
    findings: tuple[Finding, ...]
    """In line order, and at most 1,000. Warnings are left out before errors are."""
    omitted: int
    """How many findings were left out."""
    other_components: dict[str, int] = field(default_factory=dict, hash=False)
    """How many of the records each other component wrote. Only lager's format applies to them."""


def vocabulary_of(marks: Collection[str]) -> Vocabulary:
    """Names a log's vocabulary, given the marks that the catalogue has on its messages."""
    if "2016" in marks:
        return "mixed" if any(mark.startswith("202") for mark in marks) else "2016"
    if "2026" in marks:
        return "mixed" if "2024-only" in marks else "2026"
    return "2024" if "2024" in marks or "2024-only" in marks else "unknown"


class Findings:
    """Collects the findings of the selected rules. It counts all, and keeps a bounded number."""

    def __init__(
        self,
        file: str,
        rules: Mapping[str, tuple[Severity, str]],
        *,
        strict: bool,
        select: Collection[str],
        ignore: Collection[str],
    ) -> None:
        for rule in (*select, *ignore):
            if rule not in rules:
                raise UnknownRuleError(f'there is no rule "{rule}"{did_you_mean(rule, rules)}')
        self.raised = 0
        """How many findings have been added or held, whether or not their rules are selected."""
        self._file = file
        self._strict = strict
        self._severities = {rule: rules[rule][0] for rule in select or rules if rule not in ignore}
        self._kept: dict[Severity, list[Finding]] = {"error": [], "warning": []}
        self._counts: Counter[Severity] = Counter()
        self._held: dict[tuple[object, Severity], list[Finding]] = {}
        self._held_counts: Counter[tuple[object, Severity]] = Counter()
        self._room = 10 * MAX_FINDINGS

    def add(self, line: int, rule: str, expected: str, found: str) -> None:
        self.raised += 1
        if severity := self._severities.get(rule):
            self._counts[severity] += 1
            if len(kept := self._kept[severity]) < MAX_FINDINGS:
                kept.append(self._finding(line, rule, expected, found))

    def hold(self, premise: object, line: int, rule: str, expected: str, found: str) -> None:
        """Sets a finding aside. It counts only if its `premise` is confirmed later."""
        self.raised += 1
        if severity := self._severities.get(rule):
            self._held_counts[premise, severity] += 1
            held = self._held.setdefault((premise, severity), [])
            if not held or (self._room > 0 and len(held) < MAX_FINDINGS):
                self._room -= 1
                held.append(self._finding(line, rule, expected, found))

    def confirm(self, premise: object) -> None:
        """Accepts the findings that were held under `premise`."""
        for severity, kept in self._kept.items():
            kept += self._held.pop((premise, severity), ())
            self._counts[severity] += self._held_counts.pop((premise, severity), 0)

    def report(self, *, vocabulary: Vocabulary, records: int, others: dict[str, int]) -> Report:
        errors, warnings = (sorted(kept, key=_line) for kept in self._kept.values())
        findings = tuple(sorted((errors + warnings)[:MAX_FINDINGS], key=_line))
        total = self._counts.total()
        conforms = not (total if self._strict else self._counts["error"])
        return Report(conforms, vocabulary, records, findings, total - len(findings), others)

    def _finding(self, line: int, rule: str, expected: str, found: str) -> Finding:
        severity = "error" if self._strict else self._severities[rule]
        return Finding(self._file, line, rule, severity, _cut(expected), _cut(found))


def _line(finding: Finding) -> int:
    return finding.line


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."
