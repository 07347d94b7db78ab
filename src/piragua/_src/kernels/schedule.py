"""Calls of generated kernels, before their code or their sizes exist.

A generator takes numbers, Views and expressions, in any tuples and frozen dataclasses. Each Dim
and each Address in them is passed at run time, and the rest is what the kernel is specialised on.
So equal layers share code, and a new size compiles nothing.
"""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from piragua._src.codegen import machine
from piragua._src.codegen.flow import flushing_subnormals
from piragua._src.codegen.language import Expr
from piragua._src.codegen.memory import Pointer
from piragua._src.codegen.pool import SCRATCH_BYTES
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import DType, int64, uint8
from piragua._src.core.sizes import Dim, Shape, Size, Symbol, ceil_divide, symbols_in
from piragua._src.ir.program import Operation
from piragua._src.kernels.expression import FusedExpression, Reduce
from piragua._src.kernels.views import Address, Storage, View


class Work:
    """What one call of a kernel is to do: the units from `start` to `stop`."""

    def __init__(self, start: Expr, stop: Expr, scratch: Expr) -> None:
        self.start, self.stop = start, stop
        self._scratch, self._used = Pointer.at(scratch, uint8), 0

    def scratch(self, dtype: DType, count: int) -> Pointer:
        """Return aligned memory that belongs to this thread."""
        start = self._scratch + self._used
        self._used += ceil_divide(count * dtype.itemsize, 64) * 64
        if self._used > SCRATCH_BYTES:
            raise NotImplementedError("a kernel needs too much scratch memory")
        return Pointer(start.name, dtype)


@dataclasses.dataclass(frozen=True)
class _Placeholder:
    """Stands for an argument that is passed at run time: a pointer, if it has a dtype."""

    number: int
    dtype: DType | None


@dataclasses.dataclass(frozen=True)
class Subroutine:
    """A function that many kernels call, so that it is compiled once. They get its address.

    It is what `generator(*specialisation, *parameters)` writes, for `arity` integers.
    """

    generator: Callable[..., None]
    specialisation: tuple[object, ...]
    arity: int

    def load(self, target: Target) -> machine.Function:
        """Return its code, in this process."""
        return machine.load(self._description, self._body, self.arity, target)

    def start(self, jobs: machine.CompileBatch, target: Target) -> str:
        """Begin to compile it, and return its key in the batch."""
        return jobs.start(self._description, self._body, self.arity, target)

    def source(self, target: Target) -> str:
        """Return its LLVM IR."""
        return machine.source(self._body, self.arity, target)

    @property
    def _description(self) -> str:
        return f"{self.generator.__module__}.{self.generator.__name__}{self.specialisation}"

    def _body(self, *parameters: Expr) -> None:
        self.generator(*self.specialisation, *parameters)


Passed: TypeAlias = Dim | Address | Subroutine  # what a kernel gets at run time
_LEAVES = Address, Subroutine, _Placeholder  # although they are dataclasses


def _map_leaves(function: Callable[[object], object], tree: Any) -> Any:
    """Return nested tuples and dataclasses with `function` applied to all else but the ints."""
    is_tuple = isinstance(tree, tuple)
    if not is_tuple and (type(tree) in _LEAVES or not hasattr(tree, "__dataclass_fields__")):
        return function(tree)
    fields = tree if is_tuple else vars(tree).values()
    items = [x if type(x) is int else _map_leaves(function, x) for x in fields]
    return tuple.__new__(type(tree), items) if is_tuple else type(tree)(*items)


class Launch(NamedTuple):
    """One call of a kernel. `cycles` is a rough cost, which decides how many threads join in."""

    generator: Callable[..., None]
    specialisation: tuple[object, ...]
    arguments: tuple[Passed, ...]
    units: Size
    cycles: Size
    ops: tuple[Operation, ...] = ()  # the operations that it does, or helps to do
    flushes_subnormals: bool = False

    @property
    def name(self) -> str:
        """What kind of kernel it is."""
        return self.generator.__name__.lstrip("_")

    @property
    def description(self) -> str:
        """What tells its kernel from every other."""
        mode = ", flushing subnormals" if self.flushes_subnormals else ""
        return f"{self.generator.__module__}.{self.name}{self.specialisation}{mode}"

    @property
    def subroutines(self) -> list[Subroutine]:
        """Those that its kernel calls."""
        return [argument for argument in self.arguments if isinstance(argument, Subroutine)]

    def load(self, target: Target) -> machine.Function:
        """Return the kernel's code, in this process."""
        return machine.load(self.description, self._body, 4, target)

    def start(self, jobs: machine.CompileBatch, target: Target) -> str:
        """Begin to compile the kernel, and return its key in the batch."""
        for subroutine in self.subroutines:
            subroutine.start(jobs, target)
        return jobs.start(self.description, self._body, 4, target)

    def source(self, target: Target) -> str:
        """Return the kernel's LLVM IR."""
        return machine.source(self._body, 4, target)

    def given(self, values: Sequence[object]) -> tuple[object, ...]:
        """Return the generator's arguments, with `values` in the places of `arguments`."""
        return _map_leaves(
            lambda x: values[x.number] if isinstance(x, _Placeholder) else x, self.specialisation
        )

    def _body(self, address: Expr, start: Expr, stop: Expr, scratch: Expr) -> None:
        table = Pointer.at(address, int64)

        values: list[Expr | Pointer] = []
        for number, argument in enumerate(self.arguments):
            value = table[number]
            if isinstance(argument, Address):
                values.append(Pointer.at(value, argument.dtype))
            else:
                values.append(value)
        with flushing_subnormals() if self.flushes_subnormals else contextlib.nullcontext():
            self.generator(Work(start, stop, scratch), *self.given(values))


@dataclasses.dataclass(eq=False)
class Jump:
    """Goes on at another step: always, or if its one argument is a false bool or a size of 0."""

    arguments: tuple[Address | Dim, ...]
    target: int = 0
    name = "jump"


@dataclasses.dataclass(eq=False)
class Define:
    """Gives an unknown its value: that of a size, or the integer at an address."""

    symbol: Symbol
    source: Size | Address
    name = "define"

    @property
    def arguments(self) -> tuple[Address, ...]:
        """The memory that it reads."""
        return (self.source,) if isinstance(self.source, Address) else ()


@dataclasses.dataclass(eq=False)
class Check:
    """Makes the run fail if any of some sizes is negative."""

    conditions: list[Size]
    arguments = ()
    name = "check"


Step: TypeAlias = Launch | Jump | Define | Check


class Schedule(abc.ABC):
    """The launches of a plan, in order. `threads` only guides how work is cut.

    A back end makes its own kind, which has its kernels for what is only a fused expression.
    """

    follows_sizes = False  # whether its plans can learn a size while they run

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.launches: list[Step] = []
        self.ops: tuple[Operation, ...] = ()  # what the next launches are for
        self.flushes_subnormals = False  # whether the next launches may take them for zero
        self.unchanging: Collection[Storage] = ()  # what the present loop only reads
        self.on_launch: Callable[[Launch], None] | None = None  # hears of each as it is added
        self.late: set[Symbol] = set()  # the unknowns that nothing is assumed of before a run
        self.starts: dict[Storage, Storage] = {}  # the input that a run begins an output with
        self._loop: Jump | None = None
        # A kernel that meets a bad index skips it and sets this. The interpreter then says why.
        self.fault = View.new(int64, ())

    def launch(
        self, generator: Callable[..., None], *args: object, units: Size, cycles: Size
    ) -> None:
        """Add a call of the kernel that `generator(work, *args)` writes."""
        self.add(generator, *args, units=units, cycles=cycles)

    def add(self, generator: Callable[..., None], *args: object, units: Size, cycles: Size) -> None:
        """Add a launch for any kind of device."""
        passed: dict[Passed, _Placeholder] = {}

        def set_aside(leaf: object) -> object:
            if not isinstance(leaf, (Dim, Address, Subroutine)):
                return leaf
            dtype = leaf.dtype if isinstance(leaf, Address) else None
            return passed.setdefault(leaf, _Placeholder(len(passed), dtype))

        specialisation = _map_leaves(set_aside, args)
        call = generator, specialisation, tuple(passed)
        launch = Launch(*call, units, cycles, self.ops, self.flushes_subnormals)
        self.launches.append(launch)
        if self.on_launch is not None:
            self.on_launch(launch)

    @abc.abstractmethod
    def elementwise(self, expression: FusedExpression, /) -> None:
        """Compute a fused expression without reductions. Its axes are in the order of memory."""

    @abc.abstractmethod
    def copy(self, source: View, target: View, /) -> None:
        """Write `source`, broadcast, to `target`."""

    @abc.abstractmethod
    def count(self, vector: View, /) -> None:
        """Write 0, 1, 2 and so on."""

    @abc.abstractmethod
    def require(self, condition: View, /) -> None:
        """Make the run fail unless every element of `condition` holds."""

    @abc.abstractmethod
    def reduce_rows(self, expression: FusedExpression, first_reduced: int, /) -> None:
        """Compute a fused expression whose reductions run over the axes from `first_reduced` on."""

    @abc.abstractmethod
    def reduce_columns(
        self, expression: FusedExpression, reductions: Sequence[Reduce], axes: Collection[int], /
    ) -> list[Callable[[FusedExpression], None]]:
        """Compute a fused expression and reduce some nodes over `axes`, which leave out the last.

        For each reduction, return a function that takes its epilogue, where `axes` have length 1.
        """

    def dense(self, view: View) -> View:
        """Return a copy in C order. That of a constant is made now."""
        if view.is_constant() and 0 not in view.strides[1:]:
            return view.dense_constant()
        result = View.new(view.dtype, view.shape)
        self.copy(view, result)
        return result

    def with_dense_rows(self, view: View) -> View:
        """Return `view`, or a copy if vectors cannot be loaded along its last axis."""
        return view if view.has_dense_rows() else self.dense(view)

    def reshaped(self, view: View, shape: Shape) -> View:
        """Return `view` in another shape, copied if need be."""
        result = view.reshaped(shape) or self.dense(view).reshaped(shape)
        assert result is not None
        return result

    def object_code(self) -> list[machine.ObjectCode | None]:
        """Return the code of each launch, and None for each other step."""
        with machine.batch() as jobs:
            keys = [isinstance(x, Launch) and x.start(jobs, self.target) for x in self.launches]
            return [jobs.result(key) if key else None for key in keys]

    @property
    def is_in_loop(self) -> bool:
        """Whether the launches that are added now are repeated."""
        return self._loop is not None

    @contextlib.contextmanager
    def repeating(self, condition: View, unchanging: Collection[Storage]) -> Iterator[None]:
        """Repeat the launches that are added meanwhile, as long as `condition` holds."""
        self.launches.append(leave := Jump((condition.base,)))
        outer, self._loop, self.unchanging = (self._loop, self.unchanging), leave, unchanging
        yield
        self._loop, self.unchanging = outer
        self.launches.append(Jump((), self.launches.index(leave)))
        leave.target = len(self.launches)

    def is_late(self, size: Size | Shape) -> bool:
        """Tell whether a size, or any of some, depends on an unknown that is `late`."""
        return bool(self.late) and not self.late.isdisjoint(symbols_in(size))

    def define(self, symbol: Symbol, source: Size | Address) -> None:
        """Give an unknown its value from here on."""
        if not self.follows_sizes:
            raise NotImplementedError("the data decide a size")
        self.late.add(symbol)
        self.launches.append(Define(symbol, source))

    @contextlib.contextmanager
    def unless_zero(self, size: Dim) -> Iterator[None]:
        """Skip the launches that are added meanwhile if `size` is 0."""
        self.launches.append(skip := Jump((size,)))
        yield
        skip.target = len(self.launches)

    def hoist(self) -> None:
        """Move the last launch before the present loop. It must read only what is `unchanging`."""
        assert self._loop is not None
        for x in self.launches[-1].arguments:
            numbers = (x.offset, x.storage.count) if isinstance(x, Address) else x
            if not isinstance(numbers, Subroutine) and self.is_late(numbers):
                return  # the loop may be what defines its sizes, or checks them
        position = self.launches.index(self._loop)
        self.launches.insert(position, self.launches.pop())
        for jump in self.launches:
            if isinstance(jump, Jump) and jump.target > position:
                jump.target += 1

    def branches(self, condition: View) -> Iterator[bool]:
        """Yield True for the launches that run if `condition` holds, then False for the others."""
        self.launches.append(otherwise := Jump((condition.base,)))
        yield True
        self.launches.append(end := Jump(()))
        otherwise.target = len(self.launches)
        yield False
        end.target = len(self.launches)
