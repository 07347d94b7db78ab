"""Reads pickles without running what they name.

A file never gets hold of NumPy's own constructors, which trust their arguments with raw memory.
Each step that copies or hashes is paid for from a budget that is proportional to the file's size.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import pickle
import re
import struct
import types
from collections.abc import Callable, Iterable, Sized
from typing import Any, BinaryIO

import numpy as np

from piragua._src.formats.plain_data import (
    FILLERS,
    LOW_PRECISION_FLOATS,
    MAKERS,
    Maker,
    as_bytes,
    name_of,
    require_sound,
)

MAX_DEPTH = 100
ALLOW_VARIABLE = "PIRAGUA_ALLOW_GLOBALS"
DTYPE_NOTE = "piragua.dtype"  # in the metadata of an int8 dtype: the float8 whose bits these are
_CONTAINERS = (tuple, list, set, frozenset, dict)
_RENAMED = {
    r"^numpy\.core\.": "numpy._core.",
    r"^__builtin__\.xrange$": "builtins.range",
    r"^__builtin__\.unicode$": "builtins.str",
    r"^__builtin__\.long$": "builtins.int",
    r"^__builtin__\.": "builtins.",
    r"^pathlib\._local\.": "pathlib.",  # where Python 3.13 alone has them
}


def _array_class() -> None:
    """Stands for `numpy.ndarray`, which a pickle names but has no reason to call."""
    require_sound(False, "it calls numpy.ndarray")


def _evaluate(expression: Any, variables: Any = None) -> Any:
    """Stands for `eval`, through which Paddle pickles a DenseTensor."""
    if expression != "data" or not isinstance(variables, dict):
        raise ValueError("it calls builtins.eval, and loading never runs code from a file")
    return variables["data"]


def _encode(text: str, encoding: str) -> bytes:
    require_sound(encoding == "latin1", "bytes are not in latin1")
    return str.encode(text, encoding)


def as_shape(shape: Any) -> tuple[int, ...]:
    """Return a shape that a file gives, if it is one."""
    is_shape = len(shape) <= 32 and all(type(n) is int and 0 <= n < 2**63 for n in shape)
    require_sound(is_shape, "an array has no shape")
    return tuple(shape)


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any = "C") -> Any:
    require_sound(isinstance(dtype, np.dtype), "an array has no dtype")
    return np.frombuffer(as_bytes(data), dtype).reshape(as_shape(shape), order=order).copy()


def _scalar(dtype: Any, data: Any) -> Any:
    if isinstance(dtype, np.dtype) and dtype.kind in "SU" and not dtype.itemsize:
        return dtype.type()
    return _from_buffer(data, dtype, ())[()]


@dataclasses.dataclass(frozen=True, eq=False)
class _BlankDType:
    """Stands for a dtype until its state comes."""

    code: Any
    memo_length: int


class _Unpickler(pickle._Unpickler):
    """Python's own reader. Unlike the one in C, it lets each instruction be checked."""

    stack: list[Any]
    memo: dict[int, Any]
    read: Callable[[int], bytes]
    dispatch: dict[int, Any] = dict(pickle._Unpickler.dispatch)  # type: ignore[misc]  # noqa: RUF012

    def __init__(self, stream: BinaryIO, allow: Iterable[Any]) -> None:
        start = stream.tell()
        end = stream.seek(0, os.SEEK_END)
        stream.seek(start)

        def read(size: int) -> bytes:
            if size > end - stream.tell():
                raise ValueError("it is cut short")
            return stream.read(size)

        bounded: Any = types.SimpleNamespace(read=read, readline=stream.readline)
        super().__init__(bounded, encoding="latin1")
        self._budget = 8 * (end - start) + 100_000
        self._blank: dict[int, Any] = {}  # the arrays that still wait for their state
        self._trusted: set[int] = set()  # what the caller allows, and the file has named
        self._makers: dict[int, tuple[Any, Maker]] = {}  # for the rest that it has named
        self._by_name = {name for name in allow if isinstance(name, str)}
        self._allowed = {name_of(x): x for x in allow if not isinstance(x, str)}
        self._stand_ins: dict[str, Any] = {
            "builtins.eval": _evaluate,
            "_codecs.encode": _encode,
            "numpy.ndarray": _array_class,
            "numpy.dtype": lambda code, *_: _BlankDType(code, len(self.memo)),
            "numpy._core.multiarray._reconstruct": self._new_array,
            "numpy._core.multiarray.scalar": _scalar,
            "numpy._core.numeric._frombuffer": _from_buffer,
        }

    def find_class(self, module: str, name: str) -> Any:
        label = f"{module}.{name}"
        for pattern, replacement in _RENAMED.items():
            label = re.sub(pattern, replacement, label)
        if label in self._stand_ins and label not in self._allowed:
            return self._stand_ins[label]
        if label in self._allowed or label in self._by_name:
            found = self._allowed.get(label) or super().find_class(module, name)
            self._trusted.add(id(found))
            return found
        if label not in MAKERS:
            raise ValueError(
                f"it holds a {label!r:.100}, which could run code. If you trust the file, pass "
                f"allow=[{label!r:.100}] to load, or list that name in {ALLOW_VARIABLE}"
            )
        found = super().find_class(module.removesuffix("._local"), name)
        self._makers[id(found)] = found, MAKERS[label]
        return found

    def _new_array(self, *_: Any) -> Any:
        blank = np.empty(0, "b")
        self._blank[id(blank)] = blank
        return blank

    def _spend(self, value: Any, kinds: tuple[type, ...], depth: int = 0) -> None:
        """Pay for the length of `value`, and of all that containers of `kinds` hold below it."""
        if (
            isinstance(value, Sized)
            and getattr(value, "shape", None) != ()
            and not isinstance(value, (type, range))
        ):
            self._budget -= len(value)
        require_sound(self._budget > 0, "it unpacks to far more than its size")
        if isinstance(value, kinds):
            require_sound(depth < MAX_DEPTH, f"it nests more than {MAX_DEPTH} deep")
            for item in value:  # type: ignore[attr-defined]
                if (depth == 0 and kinds is _CONTAINERS) or isinstance(item, kinds):
                    self._spend(item, kinds, depth + 1)

    def _build(self) -> None:
        target, state = self.stack[-2:]
        self._spend(state, _CONTAINERS[:1])
        if type(target) is _BlankDType:
            self._replace(target, self._dtype_of(target.code, state))
        elif isinstance(target, np.ndarray):
            self._fill_array(target, *state[-4:])
        elif id(type(target)) in self._trusted:
            require_sound(id(target) not in self._trusted, "it changes a class")
            self.load_build()  # type: ignore[attr-defined]
            return
        else:
            kind = name_of(type(target))
            require_sound(kind in FILLERS, "it changes an object that is not its own")
            FILLERS[kind](target, state)
        self.stack.pop()

    def _replace(self, blank: _BlankDType, dtype: np.dtype[Any]) -> None:
        recent = list(itertools.islice(reversed(self.memo), len(self.memo) - blank.memo_length))
        self._spend(recent, ())
        self.memo.update({key: dtype for key in recent if self.memo[key] is blank})
        self.stack[-2] = dtype

    def _dtype_of(self, code: Any, state: Any) -> np.dtype[Any]:
        """Return a dtype, made by the calls that check what they are given."""
        if isinstance(code, type):
            return LOW_PRECISION_FLOATS[name_of(code)].numpy
        is_known = isinstance(code, str) and re.fullmatch(r"[biufcSUOVMm]\d{1,8}", code)
        require_sound(bool(is_known), "an array has an unknown dtype")
        order, subarray, names, fields = state[1:5]
        notes = state[8] if len(state) > 8 else None
        if code == "i1" and isinstance(notes, dict) and DTYPE_NOTE in notes:
            return LOW_PRECISION_FLOATS[f"ml_dtypes.{notes[DTYPE_NOTE]}"].numpy
        if code[0] in "Mm":
            unit, count = notes[1][:2]  # type: ignore[index]
            code = f"{code}[{count:d}{as_bytes(unit).decode()}]"
        elif subarray is not None:
            return np.dtype((self._member(subarray[0]), as_shape(subarray[1])))
        elif names is not None:
            require_sound(type(names) is tuple, "a record has no names")
            formats = [self._member(fields[name][0]) for name in names]
            offsets = [fields[name][1] for name in names]
            layout = {"names": names, "formats": formats, "offsets": offsets}
            return np.dtype({**layout, "itemsize": int(code[1:])})  # type: ignore[call-overload]
        return np.dtype(code).newbyteorder(order)

    def _member(self, dtype: Any, depth: int = 0) -> np.dtype[Any]:
        """Check the dtype of a field, and pay for the fields below it."""
        require_sound(isinstance(dtype, np.dtype) and depth < MAX_DEPTH, "a field has no dtype")
        if dtype.hasobject:
            raise ValueError("it holds records with objects in them, which are not supported")
        self._spend(dtype.base.names, ())
        for name in dtype.base.names or ():
            self._member(dtype.base[name], depth + 1)
        return dtype

    def _fill_array(self, target: Any, shape: Any, dtype: Any, is_fortran: Any, data: Any) -> None:
        require_sound(self._blank.pop(id(target), None) is target, "an array is set twice")
        require_sound(isinstance(dtype, np.dtype) and not dtype.shape, "an array has no dtype")
        shape = as_shape(shape)
        if not dtype.hasobject and type(data) is not bytes:
            data = as_bytes(data)
        length = math.prod(shape) * (1 if dtype.hasobject else dtype.itemsize)
        fits = type(data) is (list if dtype.hasobject else bytes) and len(data) == length
        require_sound(fits, "an array's data do not fit its shape")
        self._spend(data, ())
        target.__setstate__((1, shape, dtype, bool(is_fortran), data))
        if length > 1024 and not dtype.hasobject:
            self._forget(length)

    def _forget(self, length: int) -> None:
        """Drop the memo's copies of the latest array's data, which would triple the memory."""
        for key in list(itertools.islice(reversed(self.memo), 5)):
            held = self.memo[key]
            parts = held if type(held) is tuple else [held]
            if any(isinstance(part, (str, bytes)) and len(part) == length for part in parts):
                self.memo[key] = None

    def _byte_array(self) -> None:
        self.stack.append(bytearray(self.read(*struct.unpack("<Q", self.read(8)))))

    def _checked(self, step: Callable[[Any], None], is_call: bool) -> None:
        if is_call:
            require_sound(type(self.stack[-1]) is tuple, "a call has no arguments")
            self._spend(self.stack[-1], _CONTAINERS)
        if is_call and id(self.stack[-2]) in self._makers:
            named, make = self._makers[id(self.stack[-2])]
            self.stack[-2:] = [make(named, *self.stack[-1])]
        else:
            step(self)
        if isinstance(self.stack[-1], tuple):  # hashing one has no limit of depth or time
            self._spend(self.stack[-1], (tuple,))


def _guard_instructions(table: dict[int, Any]) -> None:
    calls = pickle.REDUCE + pickle.NEWOBJ
    tuples = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
    for code in calls + tuples + pickle.DUP + pickle.GET + pickle.BINGET + pickle.LONG_BINGET:
        table[code] = functools.partial(
            _Unpickler._checked, step=table[code], is_call=code in calls
        )
    for code in pickle.INST + pickle.OBJ + pickle.NEWOBJ_EX + pickle.EXT1 + pickle.EXT2:
        del table[code]
    del table[pickle.EXT4[0]]
    table[pickle.BUILD[0]] = _Unpickler._build
    table[pickle.BYTEARRAY8[0]] = _Unpickler._byte_array


_guard_instructions(_Unpickler.dispatch)


def read_pickle(stream: BinaryIO, allow: Iterable[Any] = ()) -> Any:
    """Return the next pickle. `allow` holds more classes and functions, or their dotted names."""
    listed = os.environ.get(ALLOW_VARIABLE, "").replace(",", " ").split()
    reader = _Unpickler(stream, [*allow, *listed])
    try:
        return reader.load()
    except (ValueError, OSError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        raise ValueError(f"it is damaged ({type(error).__name__}: {error!s:.80})") from None
    finally:
        vars(reader).clear()  # it refers to itself, and would keep the data until a collection
