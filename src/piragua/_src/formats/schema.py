"""The protobuf messages of ProgramDesc, built from a table when they are first needed.

Only the fields that decide results are listed; the library skips the others. Enums are plain
integers here, and nothing is `required`, so that a fault is reported by us and not by the library.
"""

from __future__ import annotations

import functools
from typing import Any

# Each field is its number, its name and its type. A star makes it repeated.
_MESSAGES: dict[str, list[tuple[int, str, str]]] = {
    "ProgramDesc": [(1, "blocks", "BlockDesc*"), (4, "version", "Version")],
    "Version": [(1, "version", "int64")],
    "BlockDesc": [
        (1, "idx", "int32"),
        (2, "parent_idx", "int32"),
        (3, "vars", "VarDesc*"),
        (4, "ops", "OpDesc*"),
    ],
    "VarDesc": [
        (1, "name", "string"),
        (2, "type", "VarType"),
        (3, "persistable", "bool"),
        (5, "is_parameter", "bool"),
        (6, "stop_gradient", "bool"),
    ],
    "VarType": [
        (1, "type", "int32"),
        (3, "dense_tensor", "DenseTensorDesc"),
        (4, "tensor_array", "DenseTensorDesc"),
    ],
    "DenseTensorDesc": [(1, "tensor", "TensorDesc"), (2, "lod_level", "int32")],
    "TensorDesc": [(1, "data_type", "int32"), (2, "dims", "int64*")],
    "OpDesc": [
        (1, "inputs", "Slot*"),
        (2, "outputs", "Slot*"),
        (3, "type", "string"),
        (4, "attrs", "Attr*"),
    ],
    "Slot": [(1, "parameter", "string"), (2, "arguments", "string*")],
    "Attr": [
        (1, "name", "string"),
        (2, "type", "int32"),
        (3, "i", "int32"),
        (4, "f", "float"),
        (5, "s", "bytes"),
        (6, "ints", "int32*"),
        (7, "floats", "float*"),
        (8, "strings", "bytes*"),
        (10, "b", "bool"),
        (11, "bools", "bool*"),
        (12, "block_idx", "int32"),
        (13, "l", "int64"),
        (14, "blocks_idx", "int32*"),
        (15, "longs", "int64*"),
        (16, "float64s", "double*"),
        (17, "var_name", "string"),
        (18, "vars_name", "string*"),
        (19, "float64", "double"),
        (20, "scalar", "Scalar"),
        (21, "scalars", "Scalar*"),
    ],
    "Scalar": [
        (1, "type", "int32"),
        (2, "b", "bool"),
        (3, "i", "int64"),
        (4, "r", "double"),
        (5, "c", "Complex"),
    ],
    "Complex": [(1, "r", "double"), (2, "i", "double")],
}

# The field that holds an attribute's value, by the attribute's type code.
ATTRIBUTE_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx"),
    *("longs", "float64s", "var_name", "vars_name", "float64", "scalar", "scalars"),
)


@functools.cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    kinds: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="program_desc.proto", syntax="proto2")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, name, declared in fields:
            kind = declared.removesuffix("*")
            label = kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED
            field = described.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@functools.cache
def message_class(name: str) -> Any:
    """Return the class of a message, such as "ProgramDesc"."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def parse(name: str, data: bytes) -> Any:
    """Return the message that `data` holds."""
    from google.protobuf.message import DecodeError

    try:
        return message_class(name).FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ValueError(f"it is cut short or damaged, and cannot be read as a {name}") from None
