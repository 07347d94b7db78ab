"""The files of `save`: pickles in Paddle's two layouts, tensor records, and safetensors."""

from __future__ import annotations

import argparse
import collections
import copy
import dataclasses
import json
import math
import operator
import pickle
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.dispatch import Array, Tensor, devices, wrap
from piragua._src.formats import mapping
from piragua._src.formats.pickles import DTYPE_NOTE, MAX_DEPTH, as_shape, read_pickle
from piragua._src.formats.records import RecordReader
from piragua._src.formats.shard_metadata import METADATA_CLASSES
from piragua._src.ops.generator import GeneratorState

NAME_TABLE = "StructuredToParameterName@@"
_SPLIT_TABLE = "UnpackBigParamInfor@@"
_MAX_PIECE = 2**30 - 1  # bytes; protocols 2 and 3 cannot hold 4 GiB in one object
_FLOAT8 = (dtypes.float8_e4m3fn.label, dtypes.float8_e5m2.label)
_SAFETENSORS_DTYPES = {dtype.short.upper(): dtype for dtype in dtypes.REALS} | {
    "BOOL": dtypes.bool_,
    "U32": dtypes.uint32,
    "U64": dtypes.uint64,
    "C64": dtypes.complex64,
    "F8_E4M3": dtypes.float8_e4m3fn,
    "F8_E5M2": dtypes.float8_e5m2,
}
_SAFETENSORS_READ = _SAFETENSORS_DTYPES | {"U16": dtypes.bfloat16}  # as Paddle's arrays hold it


def stored_array(tensor: Tensor) -> Array:
    """Return the data as a checkpoint's arrays hold them: bfloat16 as its bits, as in Paddle."""
    array = np.asarray(gpu.to_host(tensor._array), order="C")
    return array.view(np.uint16) if tensor.dtype is dtypes.bfloat16 else array


def _entries_of(part: Any) -> Any:
    """Return the list or mapping that holds what is in `part`, or None if it is no container."""
    if isinstance(part, (dict, list, tuple, collections.deque)):
        return part
    is_record = dataclasses.is_dataclass(part) and not isinstance(part, type)
    if is_record or isinstance(part, (argparse.Namespace, types.SimpleNamespace)):
        return getattr(part, "__dict__", None)
    return None


def _parts_of(tree: Any) -> Iterator[Any]:
    """Yield `tree` and all that lies in its containers, other than keys."""
    seen, waiting = set(), [tree]
    while waiting:
        yield (part := waiting.pop())
        if id(part) not in seen and (entries := _entries_of(part)):
            seen.add(id(part))
            waiting.extend(entries.values() if isinstance(entries, dict) else entries)


def _holds_tensor(tree: Any) -> bool:
    return any(isinstance(part, Tensor) for part in _parts_of(tree))


def _refuse_tensors_as_keys(tree: Any) -> None:
    """A tensor is stored as an array, which has no hash, so nothing could load such a file."""
    for part in _parts_of(tree):
        if isinstance(part, (dict, set, frozenset)) and _holds_tensor(list(part)):
            raise ValueError("a tensor cannot be saved as a key or in a set: use its name")


def is_state_dict(obj: Any) -> bool:
    """Tell whether `obj` is a dict of tensors, and of dicts that hold none."""
    return isinstance(obj, dict) and all(
        isinstance(value, Tensor) or (isinstance(value, dict) and not _holds_tensor(value))
        for value in obj.values()
    )


class _CheckpointPickler(pickle.Pickler):
    refused: tuple[type, ...] = ()
    has_met_tensor = False

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            self.has_met_tensor = True
            return tuple, ((obj.name, stored_array(obj)),)
        if type(obj) is np.ndarray and obj.dtype.itemsize == 1 and obj.dtype.name in _FLOAT8:
            # Paddle reads the bits as int8, as it does its own, and overlooks the note.
            return obj.view(np.dtype(np.int8, metadata={DTYPE_NOTE: obj.dtype.name})).__reduce__()
        if isinstance(obj, GeneratorState):  # Paddle could not import the class
            return tuple, (tuple(obj),)
        if isinstance(obj, list) and type(obj).__module__.startswith("piragua."):  # a shape
            return list, (list(obj),)
        if isinstance(obj, self.refused):
            raise ValueError(f"a {type(obj).__name__} cannot be saved: save its state_dict()")
        return NotImplemented


def write_pickle(
    stream: BinaryIO, obj: Any, protocol: int, refused: tuple[type, ...] = (), named: bool = True
) -> None:
    """Write `obj` in the layout that Paddle picks. A static Program's state is not `named`."""
    if type(protocol) is not int or not 2 <= protocol <= 4:
        raise ValueError(f"protocol must be 2, 3 or 4, not {protocol!r}")
    if is_state_dict(obj):
        tensors = {key: value for key, value in obj.items() if isinstance(value, Tensor)}
        has_default = type(obj) in (collections.defaultdict, collections.Counter)
        obj = copy.copy(obj) if has_default else dict(obj)
        dict.update(obj, {key: stored_array(tensor) for key, tensor in tensors.items()})
        if named:
            obj[NAME_TABLE] = {key: tensor.name for key, tensor in tensors.items()}
        if protocol < 4:
            _split_large(obj, tensors)
    pickler = _CheckpointPickler(stream, protocol)
    pickler.refused = refused
    pickler.dump(obj)
    if pickler.has_met_tensor:
        _refuse_tensors_as_keys(obj)


def _split_large(state: dict[Any, Any], keys: Iterable[Any]) -> None:
    for key in keys:
        array, most = state[key], _MAX_PIECE // state[key].itemsize
        if array.size > most:
            flat, starts = state.pop(key).ravel(), range(0, array.size, most)
            pieces = {f"{key}@@.{n}": flat[start : start + most] for n, start in enumerate(starts)}
            state.update(pieces)
            entry = {"OriginShape": array.shape, "slices": list(pieces)}
            state.setdefault(_SPLIT_TABLE, {})[key] = entry


def _join_large(state: dict[Any, Any]) -> None:
    table = state.pop(_SPLIT_TABLE, {})
    uses = collections.Counter(id(value) for value in state.values())
    for key, entry in table.items():
        pieces = [state.pop(name) for name in entry["slices"]]
        if any(type(piece) is not np.ndarray or uses[id(piece)] > 1 for piece in pieces):
            raise ValueError("it is damaged: a split array has a wrong or repeated piece")
        state[key] = np.concatenate(pieces, casting="no").reshape(as_shape(entry["OriginShape"]))


def _replaced(tree: Any, replace: Callable[[Any], Any]) -> Any:
    """Put `replace(x)` for each array and named array. Shared and circular parts stay so.

    Paddle makes tensors of the arrays in dicts, lists and tuples alone, so others stay arrays.
    """
    done: dict[int, tuple[Any, Any]] = {}

    def visit(part: Any, depth: int, takes_arrays: bool) -> Any:
        entries = _entries_of(part)
        if entries is None and not (takes_arrays and isinstance(part, np.ndarray)):
            return part
        if id(part) in done:
            return done[id(part)][1]
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        done[id(part)] = part, part
        takes_arrays &= isinstance(part, (dict, list, tuple))
        if entries is None or _is_named_array(part):
            done[id(part)] = part, replace(part)
        elif isinstance(part, tuple):
            items = [visit(item, depth + 1, takes_arrays) for item in part]
            if any(map(operator.is_not, items, part)):
                done[id(part)] = part, tuple.__new__(type(part), items)
        else:
            for key, item in list(
                entries.items() if isinstance(entries, dict) else enumerate(part)
            ):
                if (new := visit(item, depth + 1, takes_arrays)) is not item:
                    entries[key] = new
        return done[id(part)][1]

    return visit(tree, 0, True)


def _is_named_array(x: Any) -> bool:
    return type(x) is tuple and len(x) == 2 and (type(x[0]), type(x[1])) == (str, np.ndarray)


def _as_tensor(array: Any, name: str | None = None) -> Any:
    """Return a tensor over `array`, or `array` itself if no tensor can have its dtype."""
    labels = *dtypes.BY_LABEL, "uint16"
    if type(array) is not np.ndarray or dtypes.label_of(array.dtype) not in labels:
        return array
    native = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    if native.dtype.kind == "b":
        native = native.view(np.uint8) != 0  # generated code takes a bool to be 0 or 1
    tensor = wrap(np.asarray(native).view(dtypes.as_dtype(native.dtype).numpy))
    tensor._name = name if isinstance(name, str) else None
    return on_current_device(tensor)


def on_current_device(tensor: Tensor) -> Tensor:
    """Return a tensor that has been read, moved to the current device if that can hold it."""
    if not tensor.dtype.label.startswith("float8"):
        devices.move(tensor, devices.current())
    return tensor


def _with_tensors(obj: Any, as_arrays: bool, keep_name_table: bool) -> Any:
    make = (lambda array, name=None: array) if as_arrays else _as_tensor
    if isinstance(obj, dict):
        _join_large(obj)
        if NAME_TABLE in obj:
            for key, name in (obj[NAME_TABLE] if keep_name_table else obj.pop(NAME_TABLE)).items():
                if key in obj:  # people delete entries by hand, and leave the table
                    obj[key] = make(obj[key], name)
            return obj
    found: collections.Counter[type] = collections.Counter()
    obj = _replaced(obj, lambda x: found.update([type(x)]) or x)
    if found[tuple]:  # then the bare arrays were arrays when they were saved
        return _replaced(obj, lambda x: make(x[1], x[0]) if type(x) is tuple else x)
    return _replaced(obj, make)


def read_checkpoint(
    stream: BinaryIO, as_arrays: bool, keep_name_table: bool, allow: Iterable[Any]
) -> Any:
    """Return the next object of `stream`, in whichever format it is."""
    start, head = stream.tell(), stream.read(10)
    stream.seek(start)
    give = stored_array if as_arrays else on_current_device
    if head[4:9] == bytes(4) + b"{" and any(head[:4]):
        tensors = read_safetensors(stream)
        return {key: give(tensor) for key, tensor in tensors.items()}
    if head.startswith(bytes(4)):
        return give(RecordReader(stream).record())
    if not head.startswith((pickle.PROTO, b"(d", b"}q", b"ccollect")):
        raise ValueError("it is not a checkpoint: neither a pickle, a tensor nor safetensors")
    obj = read_pickle(stream, [*allow, *METADATA_CLASSES])
    try:
        return _with_tensors(obj, as_arrays, keep_name_table)
    except (AttributeError, LookupError, TypeError, OverflowError):
        raise ValueError("it is damaged: its tables do not fit its arrays") from None


def read_safetensors(stream: BinaryIO) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file, on the host."""
    # The library reads only named files without a second copy, and lacks some dtypes for NumPy.
    reader, places, position = RecordReader(stream), {}, 0
    text = reader.array((reader.number("<u8", 2**32),), np.dtype("u1")).tobytes()
    try:
        header = json.loads(text)
        header.pop("__metadata__", None)
        for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            shape, dtype = tuple(entry["shape"]), _SAFETENSORS_READ[entry["dtype"]]
            is_shape = len(shape) <= 32 and all(type(n) is int and n >= 0 for n in shape)
            end = position + math.prod(shape) * dtype.itemsize if is_shape else None
            if end is None or entry["data_offsets"] != [position, end]:
                raise ValueError(f"it is damaged: {key!r:.80} does not fit its offsets")
            places[key], position = (shape, dtype.numpy, position, end), end
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"its header is damaged or unsupported at {error!s:.80}") from None
    data = mapping.rest_of(stream, position)
    return {
        key: wrap(mapping.typed(data[start:end], dtype).reshape(shape))
        for key, (shape, dtype, start, end) in places.items()
    }


def write_safetensors(stream: BinaryIO, state: Mapping[str, Tensor]) -> None:
    """Write a dict of tensors as a safetensors file."""
    import safetensors.numpy

    if not (isinstance(state, dict) and all(isinstance(x, Tensor) for x in state.values())):
        raise ValueError("safetensors can hold only a dict of tensors")
    for key, x in state.items():
        if x.dtype not in _SAFETENSORS_DTYPES.values():
            raise ValueError(f"safetensors cannot hold {key!r}, which is {x.dtype.label}")
    arrays = {key: np.asarray(gpu.to_host(x._array), order="C") for key, x in state.items()}
    stream.write(safetensors.numpy.save(arrays))
