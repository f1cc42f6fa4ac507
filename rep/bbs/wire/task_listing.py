"""Shrinks a list of tasks while it arrives, so that a full cell's files are never all in memory."""

from typing import Any

from google.protobuf import message as protobuf

from rep.bbs.wire.schema import message_class

_TASK_TAG = 0x12
"""Field 2 of a `TasksResponse`, with a length before its bytes."""
_MAX_LENGTH_BYTES = 5


def take_tasks(arrived: bytearray) -> bytes:
    """Takes the whole tasks from the start of a reply, and gives them without their files.

    What it leaves is a task that has not all arrived, or something else, such as an error.
    """
    taken = bytearray()
    while (size := _first_task_size(arrived)) and size <= len(arrived):
        taken += _without_files(bytes(arrived[:size]))
        del arrived[:size]
    return bytes(taken)


def _first_task_size(data: bytearray) -> int:
    """The size of the task that `data` starts with, tag and length included. 0 if unknown."""
    if not data or data[0] != _TASK_TAG:
        return 0
    length = 0
    for i, byte in enumerate(data[1 : 1 + _MAX_LENGTH_BYTES]):
        length |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return 2 + i + length
    return 0


def _without_files(data: bytes) -> bytes:
    try:
        reply: Any = message_class("TasksResponse").FromString(data)
    except (protobuf.DecodeError, UnicodeDecodeError):
        return data  # Whoever reads the list logs it.
    reply.tasks[0].task_definition.ClearField("volume_mounted_files")
    return bytes(reply.SerializeToString())
