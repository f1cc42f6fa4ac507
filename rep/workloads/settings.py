"""Puts the variables of `env_file`, and the files of `secrets`, into a definition."""

import os

from rep.config.documents import decode_text
from rep.model.desire_validation import MAX_FILES_BYTES
from rep.model.gojson import valid_text
from rep.model.mounted_files import secret_file
from rep.model.volumes import NAME_RULE, is_name
from rep.workloads.env_files import parse_env
from rep.workloads.errors import BadKeyError, blaming
from rep.workloads.transfers import Table
from rep.workloads.workload import Workload, expanded

MAX_FILE_BYTES = 2**20


def add_settings(fields: Table, workload: Workload) -> None:
    if workload.short.env_file:
        own = fields.get("env", [])
        overridden = {variable.get("name") for variable in own}
        loaded = _variables(workload).items()
        fields["env"] = [{"name": n, "value": v} for n, v in loaded if n not in overridden] + own
    if workload.short.secrets:
        fields["volume_mounted_files"] = fields.get("volume_mounted_files", []) + _secrets(workload)


def _variables(workload: Workload) -> dict[str, str]:
    """What the env files set. A later one wins, and may refer to an earlier one's variables."""
    variables: dict[str, str] = {}
    for i, file in enumerate(workload.short.env_files):
        key = f"env_file[{i}]"
        if not file.path:
            raise BadKeyError(key, "must name a file, such as .env")
        try:
            data = _read(workload, file.path)
            if len(data) > MAX_FILE_BYTES:
                raise ValueError(f"is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
            variables |= parse_env(decode_text(data), os.environ, variables)
        except OSError as error:
            if file.required or not isinstance(error, FileNotFoundError):
                why = f'cannot read "{file.path[:300]}": {_why_unread(error, workload)}'
                raise BadKeyError(key, why) from None
        except ValueError as error:
            raise BadKeyError(key, f"{file.path[:300]}: {error}") from None
    return {name: valid_text(value) for name, value in variables.items()}


def _secrets(workload: Workload) -> list[Table]:
    files, size = [], 0
    for name, path in sorted(workload.short.secrets.items()):
        with blaming(f"secrets.{name[:100]}"):
            if not is_name(name):
                raise ValueError(f"a secret's name must be {NAME_RULE}")
            try:
                content = _read(workload, path)
            except OSError as error:  # `path` is not quoted: it may be the secret, by mistake.
                why = _why_unread(error, workload)
                raise ValueError(f"must name the file that holds the secret: {why}") from None
            files.append(file := secret_file(name, content))
            if (size := size + len(file.content)) > MAX_FILES_BYTES:
                raise ValueError(f"secrets may have {MAX_FILES_BYTES * 3 // 4096} KiB in all")
    return [{"path": file.path, "content": file.content} for file in files]


def _read(workload: Workload, written: str) -> bytes:
    """A file's bytes, up to one past the limit. It is read only once, as it may be a pipe."""
    if written not in workload.contents:
        with expanded(written, workload.base).open("rb") as file:
            workload.contents[written] = file.read(MAX_FILE_BYTES + 1)
    return workload.contents[written]


def _why_unread(error: OSError, workload: Workload) -> str:
    return f"{error.strerror}; paths start at {workload.base.resolve()}"
