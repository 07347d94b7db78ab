"""Writes executables to a file, and maps them from it.

The file is the arrays, each on a cache line; a pickle of all else, which refers to them by their
offsets; where the pickle starts; and the CRC-32 of the key and of all that.

Only the package's own cache holds such files: they are code, not data.
"""

from __future__ import annotations

import functools
import importlib
import io
import math
import mmap
import os
import pickle
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS, Array, OpDef, Tensor
from piragua._src.ir import program as ir
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.kernels.constants import Constant, MemoryLayout
from piragua._src.kernels.store import WeightStore
from piragua._src.runtime.executable import Executable
from piragua._src.runtime.lod import LodInterface
from piragua._src.runtime.segment import Body, Pieces, Runnable, Segment, Variant

_ALIGNMENT = 128
_NUMBER_BYTES = 8
_CHUNK_BYTES = 1 << 18
_PACKAGE = __name__.partition(".")[0] + "._src."
_SPECIAL_SIZES = (ir.VARIES, *ir.UNWRITTEN)
# What `dump` raises for something that only this process has, such as a function of the user's.
UNSERIALISABLE = (pickle.PicklingError, AttributeError, TypeError, RecursionError)

_Reduced = tuple[object, ...]


def dump(value: object, stream: IO[bytes], key: str, store: WeightStore) -> None:
    """Write plain data that may hold executables, whose weights are in `store`."""
    writer = _Writer(stream, key, store)
    pickled = writer.pickled(value)
    start = writer.position
    writer.write(pickled + start.to_bytes(_NUMBER_BYTES, "little"))
    stream.write(writer.checksum.to_bytes(_NUMBER_BYTES, "little"))


def load(file: IO[bytes], key: str, store: WeightStore) -> object:
    """Return what `dump` wrote under `key`. Its weights stay mapped, and join `store`.

    Raises:
        ValueError: if the file is not exactly that.
    """
    end = os.fstat(file.fileno()).st_size - _NUMBER_BYTES
    checksum = zlib.crc32(key.encode())
    # Reading, unlike the map, does not make this process's memory of pages that no run needs.
    for position in range(0, end, _CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, end - position)), checksum)
    if file.read() != checksum.to_bytes(_NUMBER_BYTES, "little"):
        raise ValueError("it is damaged")
    mapped = np.frombuffer(mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ), np.uint8)
    start = int.from_bytes(mapped[-_NUMBER_BYTES:].tobytes(), "little")
    return _ExecutableUnpickler(_File(mapped, store), mapped[start:].tobytes()).load()


class _Call:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._reduced = function, args

    def __reduce__(self) -> _Reduced:
        return self._reduced


class _Writer:
    """Writes each array once, as soon as it is met: some are only computed for that."""

    def __init__(self, stream: IO[bytes], key: str, store: WeightStore) -> None:
        self.store, self.position, self.checksum = store, 0, zlib.crc32(key.encode())
        self._stream = stream
        self._keys = store.keys_by_address()
        self._offsets: dict[Hashable, int] = {}
        self._unnamed: list[Array] = []  # held, so that their addresses go on telling them apart

    def write(self, data: bytes | memoryview) -> None:
        self._stream.write(data)
        self.position += len(data)
        self.checksum = zlib.crc32(data, self.checksum)

    def place(self, array: Array, key: str | None = None) -> _Call:
        layout = MemoryLayout.of(array)
        memory = layout.flattened(array)
        span = memory.ctypes.data, memory.nbytes
        key = key or self._keys.get(span)
        if key is None:
            self._unnamed.append(memory)
        if (key or span) not in self._offsets:
            self.write(bytes(-self.position % _ALIGNMENT))
            self._offsets[key or span] = self.position
            self.write(memory.view(np.uint8).data)
        return _Call(_array, self._offsets[key or span], layout, key)

    def pickled(self, value: object) -> bytes:
        stream = io.BytesIO()
        _Pickler(stream, self).dump(value)
        return stream.getvalue()


class _Pickler(pickle.Pickler):
    """Leaves out the links from values to operations, which would recurse through a whole model."""

    def __init__(self, stream: IO[bytes], writer: _Writer) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._writer = writer
        arithmetic = {name: functools.partial(_Call, _computed, name) for name in sizes.ARITHMETIC}
        self._formula = sizes.Evaluator(lambda symbol: symbol, arithmetic)

    def reducer_override(self, value: Any) -> Any:
        if value is self._writer.store:
            return _store, ()
        match value:
            case np.ndarray() if value.size and not value.dtype.hasobject:
                return self._writer.place(value).__reduce__()
            case sizes.Dim():
                return _same, (self._formula(value),)
            case sizes.Symbol():
                return _reduced_symbol(value)
            case Value():
                state = {"meta": value.meta, "stop_gradient": value.stop_gradient}
                return _new_value, (), (None, state)
            case Operation():
                names = "results", "blocks", "location", "differentiable", "is_indexing"
                state = {name: getattr(value, name) for name in names}
                return (
                    Operation,
                    (value.definition, value.operands, value.attrs, None),
                    (None, state),
                )
            case Block():
                return _block, (value.args, value.ops)
            case OpDef():
                if OPS.get(value.name) is not value or not value.__module__.startswith(_PACKAGE):
                    raise pickle.PicklingError(f"{value.name} is a user's op")
                return _definition, (value.__module__, value.name)
            case Constant():
                return self._reduced_constant(value)
            case Segment():
                body = _Call(_stored_body, self._writer.pickled(value.body.restored()))
                args = body, value.inputs, value.dtypes, value.device, value.threads
                state = {"appended": value.appended, "unread": value.unread}
                return Segment, args, state | {"plans": dict(value.plans)}
            case Executable():
                if value.program.parameters:
                    raise pickle.PicklingError("its runs write to its parameters")
                return _executable, (value.program.block, value.is_checked, value.lod)
            case Tensor():
                raise pickle.PicklingError("it holds a tensor")
        return NotImplemented

    def _reduced_constant(self, constant: Constant) -> _Reduced:
        """The pickler holds all that it is given, so it is not given a weight's array."""
        make, args = constant.__reduce__()
        assert isinstance(args, tuple)
        data = args[-1]
        if type(constant) is not Constant or not isinstance(data, np.ndarray) or not data.size:
            return make, args
        key = constant.key if constant.store is self._writer.store else None
        return make, (*args[:-1], self._writer.place(data, key))


class _File(NamedTuple):
    mapped: Array
    store: WeightStore


class _ExecutableUnpickler(pickle.Unpickler):
    def __init__(self, file: _File, pickled: bytes) -> None:
        super().__init__(io.BytesIO(pickled))
        self._file = file

    def find_class(self, module: str, name: str) -> object:
        found = super().find_class(module, name)
        return functools.partial(found, self._file) if found in _OF_FILE else found


def _array(file: _File, offset: int, layout: MemoryLayout, key: str | None) -> Array:
    memory = file.mapped[offset:][: math.prod(layout.shape) * layout.dtype.itemsize]
    if key is not None:
        memory = file.store.share(key, memory)
    return layout.shaped(memory.view(layout.dtype))


def _store(file: _File) -> WeightStore:
    return file.store


def _stored_body(file: _File, pickled: bytes) -> _StoredBody:
    return _StoredBody(file, pickled)


_OF_FILE = _array, _store, _stored_body  # the unpickler gives these their first argument


class _StoredBody:
    """A segment's operations, which stay pickled for as long as its plans serve all inputs."""

    def __init__(self, file: _File, pickled: bytes) -> None:
        self._file, self._pickled = file, pickled
        self._body: Body | None = None

    def restored(self) -> Body:
        if self._body is None:
            self._body = _ExecutableUnpickler(self._file, self._pickled).load()
        return self._body

    def plan(self, variant: Variant) -> Runnable | None:
        return self.restored().plan(variant)

    def interpret(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.restored().interpret(*inputs)

    def split(self, is_eager_call: bool) -> Pieces | None:
        return self.restored().split(is_eager_call)


def _same(size: sizes.Size) -> sizes.Size:
    return size


def _computed(function: str, a: sizes.Size, b: sizes.Size) -> object:
    return sizes.ARITHMETIC[function](a, b)


def _reduced_symbol(symbol: sizes.Symbol) -> _Reduced:
    """A symbol comes back as the Dim that is just that symbol."""
    for number, size in enumerate(_SPECIAL_SIZES):
        if symbol is sizes.as_symbol(size):
            return _special_size, (number,)
    args, state = (symbol.is_length, symbol.typical), (symbol.origin, symbol.index)
    return sizes.unknown, args, state, None, None, _set_origin


def _special_size(number: int) -> sizes.Size:
    return _SPECIAL_SIZES[number]


def _set_origin(size: sizes.Dim, state: tuple[Value | None, int]) -> None:
    (symbol,) = sizes.symbols_in(size)
    symbol.origin, symbol.index = state
    if symbol.origin is not None:
        symbol.origin.symbols.append(symbol)


_ELSEWHERE = Block()  # of the values that no block of the same pickle defines


def _new_value() -> Value:
    return Value(Meta((), dtypes.bool_), _ELSEWHERE)


def _block(args: list[Value], ops: list[Operation]) -> Block:
    block = Block()
    block.args, block.ops = args, ops
    for value in args:
        value.block = block
    for op in ops:
        op.block = block
        for value in op.results:
            value.block, value.producer = block, op
        for inner in op.blocks:
            inner.outer = block
    return block


def _definition(module: str, name: str) -> object:
    importlib.import_module(module)
    return OPS[name]


def _executable(block: Block, is_checked: bool, lod: LodInterface | None) -> Executable:
    program = ir.Program()
    program.block = block
    return Executable(program, is_checked, lod=lod)
