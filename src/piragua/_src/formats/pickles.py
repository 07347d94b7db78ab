"""Reads pickles without running what they name.

A file never gets hold of NumPy's own constructors, which trust their arguments with raw memory.
Each step that copies or hashes is paid for from a budget that is proportional to the file's size.
"""

from __future__ import annotations

import collections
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

from piragua._src.core import dtypes

MOST_DEPTH = 100
ALLOW_VARIABLE = "PIRAGUA_ALLOW_GLOBALS"
_CONTAINERS = (tuple, list, set, frozenset, dict)
_PLAIN = (*_CONTAINERS, int, float, complex, bool, slice, dtypes.as_dtype)
_COLLECTIONS = (collections.OrderedDict, collections.defaultdict, collections.Counter)


def _name_of(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__qualname__}"


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"it is damaged: {what}")


def _array_class() -> None:
    """Stands for `numpy.ndarray`, which a pickle names but has no reason to call."""
    _require(False, "it calls numpy.ndarray")


def _evaluate(expression: Any, variables: Any = None) -> Any:
    """Stands for `eval`, through which Paddle pickles a DenseTensor."""
    if expression != "data" or not isinstance(variables, dict):
        raise ValueError("it calls builtins.eval, and loading never runs code from a file")
    return variables["data"]


def _encode(text: str, encoding: str) -> bytes:
    _require(encoding == "latin1", "bytes are not in latin1")
    return str.encode(text, encoding)


def _as_bytes(data: Any = b"") -> bytes:
    return _encode(data, "latin1") if isinstance(data, str) else b"".join([data])


def _from_buffer(data: Any, dtype: Any, shape: Any = (), order: Any = "C") -> Any:
    _require(isinstance(dtype, np.dtype), "an array has no dtype")
    return np.frombuffer(_as_bytes(data), dtype).reshape(shape, order=order).copy()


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
        self._blank: dict[int, Any] = {}  # the arrays and dtypes that still wait for their state
        self._named: set[int] = set()
        self._by_name = {name for name in allow if isinstance(name, str)}
        self._known: dict[str, Any] = {
            **{_name_of(x): x for x in (*_PLAIN, *_COLLECTIONS)},
            "builtins.bytes": _as_bytes,
            "builtins.bytearray": lambda data=b"": bytearray(_as_bytes(data)),
            "builtins.eval": _evaluate,
            "_codecs.encode": _encode,
            "numpy.ndarray": _array_class,
            "numpy.dtype": self._new_dtype,
            "numpy._core.multiarray._reconstruct": lambda *_: self._waiting(np.empty(0, "b")),
            "numpy._core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype)[()],
            "numpy._core.numeric._frombuffer": _from_buffer,
            **{_name_of(x): x for x in allow if not isinstance(x, str)},
        }

    def find_class(self, module: str, name: str) -> Any:
        label = re.sub(r"^numpy\.core\.", "numpy._core.", f"{module}.{name}")
        label = re.sub(r"^__builtin__\.", "builtins.", label)
        if label not in self._known and label not in self._by_name:
            raise ValueError(
                f"it holds a {label!r:.100}, which could run code. If you trust the file, pass "
                f"allow=[{label!r:.100}] to load, or list that name in {ALLOW_VARIABLE}"
            )
        found = self._known.get(label) or super().find_class(module, name)
        self._named.add(id(found))
        return found

    def _waiting(self, blank: Any) -> Any:
        self._blank[id(blank)] = blank
        return blank

    def _new_dtype(self, code: Any, *_: Any) -> Any:
        if not (isinstance(code, str) and re.fullmatch(r"[biufcSUO]\d{1,8}", code)):
            raise ValueError("it holds an array of records or dates, which is not supported")
        return self._waiting(np.dtype(code, copy=True))

    def _spend(self, value: Any, kinds: tuple[type, ...], depth: int = 0) -> None:
        """Pay for the length of `value`, and of all that containers of `kinds` hold below it."""
        if (
            isinstance(value, Sized)
            and getattr(value, "shape", None) != ()
            and not isinstance(value, type)
        ):
            self._budget -= len(value)
        _require(self._budget > 0, "it unpacks to far more than its size")
        if isinstance(value, kinds):
            _require(depth < MOST_DEPTH, f"it nests more than {MOST_DEPTH} deep")
            for item in value:  # type: ignore[attr-defined]
                if (depth == 0 and kinds is _CONTAINERS) or isinstance(item, kinds):
                    self._spend(item, kinds, depth + 1)

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if not isinstance(target, (np.ndarray, np.dtype)):
            is_instance = id(type(target)) in self._named and id(target) not in self._named
            _require(is_instance, "it changes an object that is not its own")
            self._spend(state, _CONTAINERS[:1])
            self.load_build()  # type: ignore[attr-defined]
            return
        _require(self._blank.pop(id(target), None) is target, "an array is set twice")
        self.stack.pop()
        if isinstance(target, np.dtype):
            target.__setstate__(target.newbyteorder(state[1]).__reduce__()[2])  # type: ignore[attr-defined]
            return
        shape, dtype, is_fortran, data = state[-4:]
        _require(isinstance(dtype, np.dtype) and id(dtype) not in self._blank, "no dtype")
        is_shape = len(shape) <= 32 and all(type(n) is int and 0 <= n < 2**63 for n in shape)
        _require(is_shape, "an array has no shape")
        data = list(data) if dtype.hasobject else data if type(data) is bytes else _as_bytes(data)
        length = math.prod(shape) * (1 if dtype.hasobject else dtype.itemsize)
        _require(len(data) == length, "an array's data do not fit its shape")
        self._spend(data, ())
        target.__setstate__((1, tuple(shape), dtype, bool(is_fortran), data))  # type: ignore[arg-type]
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
            self._spend(self.stack[-1], _CONTAINERS)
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
