"""Pointers and variables of the loop language."""

from __future__ import annotations

import dataclasses
import functools

from piragua._src.codegen import language
from piragua._src.codegen.language import (
    Condition,
    Expr,
    Index,
    Number,
    as_expr,
    assign,
    call,
    constant,
    current,
    known,
    statement,
)
from piragua._src.codegen.operands import Opaque
from piragua._src.core.dtypes import DType, bool_, int32, int64, uint8
from piragua._src.core.sizes import ceil_divide

_MAX_STEP = 4  # up to this, dense loads and shuffles beat a load for each lane


@dataclasses.dataclass(frozen=True)
class Lanes:
    """The part of a vector that is in use. Memory behind the other lanes is never touched."""

    width: int
    count: Index

    @classmethod
    @functools.cache
    def full(cls, width: int) -> Lanes:
        """Return a whole vector."""
        return cls(width, width)

    @property
    def is_known(self) -> bool:
        """Whether the count is known as the code is generated."""
        return isinstance(self.count, int)

    def numbers(self) -> Expr:
        """Return 0, 1, 2 and so on, as int32."""
        return _counting(self.width)

    def offsets(self, stride: Index) -> Expr:
        """Return the offsets of elements that lie `stride` apart, and 0 in the unused lanes."""
        steps = self.numbers().astype(int64) * stride
        return (
            steps if is_exactly(self.count, self.width) else language.where(self.mask(), steps, 0)
        )

    def mask(self) -> Expr:
        """Return true for each lane in use."""
        return _counting(self.width) < as_expr(self.count, int32)


SCALAR = Lanes.full(1)


def _counting(width: int) -> Expr:
    return Expr(f"<{', '.join(f'i32 {n}' for n in range(width))}>", int32, width)


def is_exactly(size: object, number: object) -> bool:
    """Tell whether `size` is known to be `number` as the code is generated."""
    return isinstance(size, int) and size == number


class Pointer:
    """The address of an element. Adding to it counts elements."""

    __slots__ = ("dtype", "name")

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype

    @classmethod
    def at(cls, address: Index, dtype: DType) -> Pointer:
        """Return the pointer that an integer stands for."""
        return cls(assign(f"inttoptr {as_expr(address, int64)} to ptr"), dtype)

    @property
    def address(self) -> Expr:
        """This pointer as an integer."""
        return Expr(assign(f"ptrtoint {self} to i64"), int64)

    @property
    def _stored(self) -> DType:
        return uint8 if self.dtype is bool_ else self.dtype

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Index) -> Pointer:
        if is_exactly(offset, 0):
            return self
        return Pointer(self._offset_by(as_expr(offset, int64)), self.dtype)

    def _offset_by(self, offset: Expr) -> str:
        return current().offset(self.name, self._stored, offset)

    def __getitem__(self, offset: Index) -> Expr:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Number) -> None:
        (self + offset).store(value)

    def load(self, lanes: Lanes = SCALAR, stride: Index = 1) -> Expr:
        """Return the elements that lie `stride` apart. Unused lanes are zero."""
        if is_exactly(stride, -1) and lanes.width > 1 and is_exactly(lanes.count, lanes.width):
            return (self + (1 - lanes.width)).load(lanes).shuffled(range(lanes.width)[::-1])
        is_whole = is_exactly(lanes.count, lanes.width) and not current().target.is_gpu
        if is_whole and isinstance(stride, int) and 1 < stride <= min(_MAX_STEP, lanes.width):
            return self._every(stride, lanes.width)
        if not is_exactly(stride, 1) and lanes.is_known:  # no slower than a gather instruction
            return language.vector(
                [self[n * stride] for n in range(known(lanes.count))], lanes.width
            )
        if _is_plain(lanes):
            count = known(lanes.count)
            part = constant(0, self._stored, count)
            value = Expr(current().load(self.name, part), part.dtype, part.lanes)
            if count == 1:
                value = language.vector([value], lanes.width)
            elif count < lanes.width:
                value = value.shuffled([min(n, count) for n in range(lanes.width)])
        else:
            zero = constant(0, self._stored, lanes.width)
            name, places = self._masked("load", "gather", zero, stride)
            value = Expr(call(name, zero.type, places, lanes.mask(), zero), zero.dtype, zero.lanes)
        return value.astype(self.dtype)

    def _every(self, step: int, width: int) -> Expr:
        """Pick elements from dense vectors. The last of those ends at the last that is picked."""
        result = self.load(Lanes.full(width))
        picks = [n * step if n * step < width else 0 for n in range(width)]
        for start in range(width, step * width, width):
            first = min(start, (width - 1) * step + 1 - width)
            for lane in range(ceil_divide(start, step), ceil_divide(start + width, step)):
                picks[lane] = width + lane * step - first
            result = result.shuffled(picks, (self + first).load(Lanes.full(width)))
            picks = list(range(width))
        return result

    def gather(self, offsets: Expr) -> Expr:
        """Return the element at each int64 offset. All of them must exist."""
        if offsets.lanes == 1:
            return self[offsets]
        zero, width = constant(0, self._stored, offsets.lanes), offsets.lanes
        places = Opaque(f"<{width} x ptr>", self._offset_by(offsets))
        name = f"llvm.masked.gather.{zero.suffix}.v{width}p0"
        found = call(name, zero.type, places, constant(True, bool_, width), zero)
        return Expr(found, zero.dtype, width).astype(self.dtype)

    def store(self, value: Number, lanes: Lanes = SCALAR, stride: Index = 1) -> None:
        """Write the lanes in use, `stride` apart."""
        value = as_expr(value, self.dtype, lanes.width).astype(self._stored)
        if not is_exactly(stride, 1) and lanes.is_known:
            for number in range(known(lanes.count)):
                self[number * stride] = value.lane(number)
        elif _is_plain(lanes):
            count = known(lanes.count)
            if count < lanes.width:
                value = value.lane(0) if count == 1 else value.shuffled(range(count))
            current().store(self.name, value)
        else:
            name, places = self._masked("store", "scatter", value, stride)
            call(name, "void", value, places, lanes.mask())

    def _masked(self, dense: str, spread: str, like: Expr, stride: Index) -> tuple[str, object]:
        """Return the intrinsic for a masked access, and its pointer or pointers."""
        if is_exactly(stride, 1):
            return f"llvm.masked.{dense}.{like.suffix}.p0", self
        places = self._offset_by(_counting(like.lanes).astype(int64) * stride)
        pointers = Opaque(f"<{like.lanes} x ptr>", places)
        return f"llvm.masked.{spread}.{like.suffix}.v{like.lanes}p0", pointers

    def prefetch(self, level: int) -> None:
        """Ask for this line in the cache of `level`. Any address is allowed."""
        call("llvm.prefetch.p0", "void", self, "i32 0", f"i32 {4 - level}", "i32 1")

    def atomic(self, operation: str, value: Index) -> Expr:
        """Apply "add", "and", "or" or "xchg" in one step, and return the old value."""
        return Expr(current().atomic(operation, self.name, as_expr(value, self.dtype)), self.dtype)

    def acquire(self) -> Expr:
        """Load an int64, and see all that its writer wrote before it."""
        return Expr(assign(f"load atomic i64, {self} acquire, align 8"), int64)

    def release(self, value: Index) -> None:
        """Store an int64, after all earlier writes."""
        statement(f"store atomic {as_expr(value, int64)}, {self} release, align 8")


def _is_plain(lanes: Lanes) -> bool:
    """Tell whether an ordinary load of some width covers just these lanes."""
    return lanes.is_known and known(lanes.count).bit_count() == 1


def either(condition: Condition, a: Pointer, b: Pointer) -> Pointer:
    """Return `a` if `condition` holds, and else `b`."""
    return Pointer(assign(f"select {as_expr(condition, bool_)}, {a}, {b}"), a.dtype)


def on_stack(dtype: DType, count: int) -> Pointer:
    """Return room for a few elements, aligned for vectors."""
    function = language.current()
    name = f"%{function.fresh()}"
    function.entry.append(f"{name} = alloca i8, i64 {count * dtype.itemsize}, align 64")
    return Pointer(name, dtype)


class Local:
    """A value that loops and branches can change. It lives in a register."""

    def __init__(self, initial: Index) -> None:
        self._like = initial if isinstance(initial, Expr) else constant(initial, int64)
        self._name = current().variable(self._like)
        self.value = self._like

    @property
    def value(self) -> Expr:
        """What it holds here."""
        return Expr(current().read(self._name, self._like), self._like.dtype, self._like.lanes)

    @value.setter
    def value(self, new: Number) -> None:
        current().write(self._name, as_expr(new, self._like.dtype, self._like.lanes))
