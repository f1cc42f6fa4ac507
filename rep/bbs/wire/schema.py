"""Diego's protobuf messages, built from the descriptors that `make proto` compiles.

Unlike `_pb2` modules, descriptors load under any version of protobuf. They go into a pool of
their own, so a program that has another `models` package can import this one too.
"""

from enum import IntEnum
from functools import cache
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message


class JsonStyle(IntEnum):
    """How a field appears in cfdot's JSON. See `proto/json.proto`."""

    ALWAYS = 0
    OMIT_EMPTY = 1
    INLINE = 2


def _load() -> descriptor_pool.DescriptorPool:
    compiled = (resources.files(__package__) / "proto" / "models.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(descriptor_pb2.DESCRIPTOR.serialized_pb)
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _load()


@cache
def message_class(name: str) -> type[Message]:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"models.{name}"))


@cache
def json_style(field: FieldDescriptor) -> JsonStyle:
    # `GetOptions` reads with the default pool, which does not know our option.
    ours = _POOL.FindMessageTypeByName("google.protobuf.FieldOptions")
    serialized = field.GetOptions().SerializeToString()
    options: Any = message_factory.GetMessageClass(ours).FromString(serialized)
    return JsonStyle(options.Extensions[_POOL.FindExtensionByName("models.json")])
