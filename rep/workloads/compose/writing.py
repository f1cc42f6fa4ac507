"""Writes workloads as the text of a file."""

import re
from typing import Any

import yaml

from rep.workloads.transfers import Table


class _Dumper(yaml.SafeDumper):
    """Writes YAML as people do: lists indented, short ones on a line, and null as nothing."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_short = len(str(data)) < 70 and not re.search(r"[:{]", str(data))
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_short)

    def represent_none(self, data: None) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:null", "")


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(type(None), _Dumper.represent_none)


def as_yaml(workloads: list[Table]) -> str:
    return yaml.dump_all(
        workloads, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30
    )
