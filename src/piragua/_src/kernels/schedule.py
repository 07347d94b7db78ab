"""Calls of generated kernels, before their code or their sizes exist.

A generator takes any tuples of numbers, Views and expressions. Each Dim and each Address in them is
passed at run time, and the rest is what the kernel is specialised on. So equal layers share code,
and a new size compiles nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from piragua._src.codegen import machine
from piragua._src.codegen.language import Expr
from piragua._src.codegen.memory import Pointer
from piragua._src.codegen.pool import SCRATCH_BYTES
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import DType, int64, uint8
from piragua._src.core.sizes import Dim, Size, ceil_divide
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


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, tuple):
        return function(tree)
    items = [_map_leaves(function, item) for item in tree]
    return tuple(items) if type(tree) is tuple else type(tree)(*items)


class Launch(NamedTuple):
    """One call of a kernel. `cycles` is a rough cost, which decides how many threads join in."""

    generator: Callable[..., None]
    specialisation: tuple[Any, ...]
    arguments: tuple[Dim | Address, ...]
    units: Size
    cycles: Size
    ops: tuple[Any, ...] = ()  # the operations that it does, or helps to do

    @property
    def name(self) -> str:
        """What kind of kernel it is."""
        return self.generator.__name__.lstrip("_")

    @property
    def description(self) -> str:
        """What tells its kernel from every other."""
        return f"{self.generator.__module__}.{self.name}{self.specialisation}"

    def load(self, target: Target) -> machine.Function:
        """Return the kernel's code, in this process."""
        return machine.load(self.description, self._body, 4, target)

    def start(self, jobs: machine.Batch, target: Target) -> str:
        """Begin to compile the kernel, and return its key in the batch."""
        return jobs.start(self.description, self._body, 4, target)

    def source(self, target: Target) -> str:
        """Return the kernel's LLVM IR."""
        return machine.source(self._body, 4, target)

    def given(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """Return the generator's arguments, with `values` in the places of `arguments`."""
        return _map_leaves(
            lambda x: values[x.number] if isinstance(x, _Placeholder) else x, self.specialisation
        )

    def _body(self, address: Expr, start: Expr, stop: Expr, scratch: Expr) -> None:
        table = Pointer.at(address, int64)

        @functools.cache
        def passed(place: _Placeholder) -> Expr | Pointer:
            return (
                Pointer.at(table[place.number], place.dtype) if place.dtype else table[place.number]
            )

        args = _map_leaves(
            lambda x: passed(x) if isinstance(x, _Placeholder) else x, self.specialisation
        )
        self.generator(Work(start, stop, scratch), *args)


@dataclasses.dataclass(eq=False)
class Jump:
    """Goes on at another step: always, or if the bool at its one argument is false."""

    arguments: tuple[Address, ...]
    target: int = 0
    name = "jump"


class Schedule:
    """The launches of a plan, in order. `threads` only guides how work is cut."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.launches: list[Launch | Jump] = []
        self.ops: tuple[Any, ...] = ()  # what the next launches are for
        self.unchanging: Collection[Storage] = ()  # what the present loop only reads
        self.on_launch: Callable[[Launch], None] | None = None  # hears of each as it is added
        self._loop: Jump | None = None
        # A kernel that meets a bad index skips it and sets this. The interpreter then says why.
        self.fault = View.new(int64, ())

    def launch(self, generator: Callable[..., None], *args: Any, units: Size, cycles: Size) -> None:
        """Add a call of the kernel that `generator(work, *args)` writes."""
        placeholders: dict[Dim | Address, _Placeholder] = {}

        def set_aside(leaf: Any) -> Any:
            if not isinstance(leaf, (Dim, Address)):
                return leaf
            dtype = leaf.dtype if isinstance(leaf, Address) else None
            return placeholders.setdefault(leaf, _Placeholder(len(placeholders), dtype))

        specialisation = _map_leaves(set_aside, args)
        launch = Launch(generator, specialisation, tuple(placeholders), units, cycles, self.ops)
        self.launches.append(launch)
        if self.on_launch is not None:
            self.on_launch(launch)

    def object_code(self) -> list[machine.ObjectCode | None]:
        """Return the code of each launch, and None for each jump."""
        with machine.batch() as jobs:
            keys = [isinstance(x, Launch) and x.start(jobs, self.target) for x in self.launches]
            return [jobs.result(key) if key else None for key in keys]

    @contextlib.contextmanager
    def repeating(self, condition: View, unchanging: Collection[Storage]) -> Iterator[None]:
        """Repeat the launches that are added meanwhile, as long as `condition` holds."""
        self.launches.append(leave := Jump((condition.base,)))
        outer, self._loop, self.unchanging = (self._loop, self.unchanging), leave, unchanging
        yield
        self._loop, self.unchanging = outer
        self.launches.append(Jump((), self.launches.index(leave)))
        leave.target = len(self.launches)

    def hoist(self) -> None:
        """Move the last launch before the present loop. It must read only what is `unchanging`."""
        assert self._loop is not None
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
