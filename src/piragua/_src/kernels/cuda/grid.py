"""How a kernel's work is spread over blocks and threads.

A generator here writes what one thread does. Each strides through its work, so that any number of
blocks is right.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, cast

from piragua._src.codegen import generating, language
from piragua._src.codegen.cuda import Cuda
from piragua._src.codegen.flow import branches, loop, unravel, when
from piragua._src.codegen.language import Expr, Index, product, where
from piragua._src.codegen.memory import SCALAR, Lanes, Local, Pointer, is_exactly
from piragua._src.codegen.target import cuda
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType, int64
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.expression import ExpressionRow, FusedExpression
from piragua._src.kernels.schedule import Launch, Schedule
from piragua._src.kernels.views import Address, Base, Length, MemRef, View

THREADS = 256  # in a block
_WARP = 32
THREAD, BLOCK, BLOCKS = (Expr(f"i64({x}.x)", int64) for x in ("threadIdx", "blockIdx", "gridDim"))


def run(schedule: Schedule, generator: Callable[..., None], *args: object, threads: Size) -> None:
    """Add a call of the kernel that `generator(*args)` writes."""
    schedule.add(generator, *args, units=ceil_divide(threads, THREADS), cycles=0)


def symbol(launch: Launch) -> str:
    """Return the name of a kernel in its source."""
    return f"piragua_{launch.name}"


def source(launch: Launch) -> str:
    """Return the CUDA C of a kernel. Its parameters are the launch's arguments."""
    with generating.writing(emitter := Cuda(cuda())):
        kinds = [x.dtype if isinstance(x, Address) else None for x in launch.arguments]
        parameters = dict(map(emitter.parameter, kinds))
        values = [
            Pointer(name, dtype) if dtype else Expr(name, int64)
            for name, dtype in zip(parameters, kinds, strict=True)
        ]
        launch.generator(*launch.given(values))
    return emitter.text(symbol(launch), list(parameters.values()), THREADS)


def _emitter() -> Cuda:
    return cast(Cuda, language.current())


def shared(dtype: DType, count: int) -> Pointer:
    """Return memory that the threads of a block share."""
    return Pointer(_emitter().shared(dtype, count), dtype)


def barrier() -> None:
    """Wait for every thread of the block, and see what they have written."""
    _emitter().lines.append("__syncthreads();")


def spread(count: Index) -> Iterator[Index]:
    """Generate a loop that gives each of `count` numbers to one thread."""
    return loop(BLOCK * THREADS + THREAD, count, BLOCKS * THREADS)


def divided(flat: Index, outer: Index, inner: Index) -> tuple[Index, Index]:
    """Return the index of an element of a matrix. A GPU divides slowly, so one row does not."""
    return (0, flat) if is_exactly(outer, 1) else (flat // inner, flat % inner)


@dataclasses.dataclass(frozen=True)
class Vectors(Generic[Length]):
    """How many columns a thread takes at once: `width` if `misfit` is 0, and else one.

    If unknown sizes decide that, the kernel has both forms.
    """

    width: int
    misfit: Length

    @staticmethod
    def of(columns: Size, views: Sequence[View]) -> Vectors:
        """Return what suits some views. Every storage starts at a multiple of 16 bytes."""
        width = 8 if any(view.dtype in dtypes.LOW_PRECISION for view in views) else 4
        steps = [columns]
        for view in views:
            if view.strides[-1] == 1:
                outer = zip(view.shape[:-1], view.strides[:-1], strict=True)
                steps.append(view.base.offset)
                steps += [stride for length, stride in outer if length != 1]
        rests = [step % width for step in dict.fromkeys(steps)]
        never_fits = any(isinstance(rest, int) and rest for rest in rests)
        return Vectors(width, 1 if never_fits else sum(rests))

    def forms(self: Vectors[Index]) -> Iterator[Lanes]:
        """Generate a branch for each form."""
        return (Lanes.full(self.width) if fits else SCALAR for fits in branches(self.misfit == 0))

    def over(
        self: Vectors[Index], rows: Index, columns: Index
    ) -> Iterator[tuple[Index, Index, Lanes]]:
        """Generate a loop that gives each vector of a matrix to one thread."""
        for lanes in self.forms():
            count = columns // lanes.width
            for flat in spread(rows * count):
                row, number = divided(flat, rows, count)
                yield row, number * lanes.width, lanes


@dataclasses.dataclass(frozen=True)
class Results(Generic[Base, Length]):
    """Results that do not depend on each other, and the expression that they go through."""

    shape: tuple[Length, ...]
    expression: FusedExpression[Base, Length]
    vectors: Vectors[Length]

    def each(
        self: Results[Pointer, Index],
    ) -> Iterator[tuple[list[Index], Index, Lanes, ExpressionRow]]:
        """Generate a loop over this thread's: the index on all axes but the last, and the rest."""
        *outer, columns = self.shape
        for row, column, lanes in self.vectors.over(product(outer), columns):
            yield unravel(row, outer), column, lanes, self.expression.row(row)


def run_for_each(
    schedule: Schedule,
    generator: Callable[..., None],
    expression: FusedExpression,
    reads: Sequence[View],
    *args: object,
) -> None:
    """Add `generator(results, *reads, *args)`. It reads at the columns of its results."""
    rows = expression.as_rows()
    vectors = Vectors.of(expression.shape[-1], [*rows.views(), *reads])
    threads = ceil_divide(sizes.product(expression.shape), vectors.width)
    run(
        schedule,
        generator,
        Results(expression.shape, rows, vectors),
        *reads,
        *args,
        threads=threads,
    )


def read(view: MemRef, index: Sequence[Index], column: Index, lanes: Lanes) -> Expr:
    """Generate some columns of a view, in the dtype to compute in."""
    return view.at(*index, column).load(lanes, view.strides[-1]).astype(dtypes.widened(view.dtype))


@dataclasses.dataclass(frozen=True)
class Team(Generic[Length]):
    """Neighbouring threads that reduce one row together. Their number is a power of two."""

    size: Length

    @staticmethod
    def for_length(length: Size) -> Team:
        """Return the team whose threads get up to 16 elements each, or else a whole block."""
        powers = (1 << n for n in range(THREADS.bit_length() - 1))
        doublings = (n * sizes.minimum(sizes.maximum(length - 16 * n, 0), 1) for n in powers)
        return Team(1 + sum(doublings))

    def rows(self: Team[Index], count: Index) -> Iterator[tuple[Index, Index]]:
        """Generate a loop over rows, and yield this thread's place in its team too.

        A block's threads must all take part in `reduce`, so a row may be past the last.
        """
        teams = THREADS // self.size
        for first in loop(BLOCK * teams, count, BLOCKS * teams):
            yield first + THREAD // self.size, THREAD % self.size

    def reduce(self: Team[Index], value: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Generate the reduction of all members' values, for each of them. Its order is fixed."""
        for distance in (1, 2, 4, 8, 16):
            if (is_member := distance < self.size) is not False:
                text = f"__shfl_xor_sync(0xffffffffu, {{}}, {distance})"
                other = Expr(_emitter().each(value.dtype, text, value), value.dtype)
                value = where(is_member, combine(value, other), value)
        total = Local(value)
        for spans_warps in branches(self.size > _WARP):
            if spans_warps:
                parts, warps = shared(value.dtype, THREADS // _WARP), self.size // _WARP
                with when(THREAD % _WARP == 0):
                    parts[THREAD // _WARP] = value
                barrier()
                first = THREAD // self.size * warps
                total.value = parts[first]
                for warp in loop(1, warps):
                    total.value = combine(total.value, parts[first + warp])
                barrier()
        return total.value
