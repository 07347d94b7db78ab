"""Loops and branches that are written as `with` blocks, which work by writing to outer tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.control import values
from piragua._src.control.regions import branch, loop
from piragua._src.core import sizes
from piragua._src.core.errors import require_type
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import snapshot, unlink
from piragua._src.ir.program import UNWRITTEN, VARIES, Value
from piragua._src.ops.basic import reshape
from piragua._src.ops.checks import ensure
from piragua._src.static.builder import ProgramCopy, StaticTracer
from piragua._src.static.callbacks import Print


class Recording:
    """The ops of a `with` block. Python runs it once, but a loop has to trace its body again."""

    def __init__(self, user: str) -> None:
        if not isinstance(state.tracer, StaticTracer):
            raise RuntimeError(f"{user} needs static mode: call enable_static() first")
        self._builder, self._user = state.tracer, user
        self._scope = self._builder.new_scope((), {})
        self._outer: dict[Value, Tensor] = {}

    @contextlib.contextmanager
    def open(self, repeats: bool) -> Iterator[None]:
        """Record a block. If it `repeats`, it may assume less of the tensors around it."""
        builder, block = self._builder, self._scope.block
        try:
            with builder.inside(self._scope):
                self._outer = builder.as_arguments(_in_any_iteration if repeats else None)
                yield
        finally:
            unlink(block.ops)
        self._outer |= {x: builder.holder(x) for x in block.captures()}
        if repeats:
            self._check_lengths()

    def _check_lengths(self) -> None:
        """Refuse a change to a length that the recorded ops may hold as a number."""
        for first, tensor in self._outer.items():
            last = self._scope.written.get(tensor, first).meta
            pairs = zip(first.meta.shape, last.shape, strict=False)
            if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
                shapes = f"{list(first.meta.shape)} to {list(last.shape)}"
                raise ValueError(f"{self._user} cannot change {shapes}; use while_loop")

    def play(self) -> list[Any]:
        """Add the ops to the block that is being built, and do their writes."""
        builder, block = self._builder, self._scope.block
        finals = {
            target: final._value
            for target, final in self._scope.written.items()
            if self._outer.get(final._value) is not target
        }
        read = {x for op in block.walk() for x in op.inputs()} | set(finals.values())
        copy = ProgramCopy({}, builder.test_forms)
        for value in (x for x in self._outer if x in read):
            copy.tensors[value] = snapshot(builder.lift(self._outer[value]))
        copy.run(block, set(block.ops), builder)
        builder.test_forms |= copy.new_test_forms
        for target, final in finals.items():
            overwrite(target, copy.tensors[final] if final in copy.tensors else symbolic(final))
        return []


def _in_any_iteration(meta: Meta) -> Meta:
    if meta.layout is Layout.ARRAY and meta.shape == UNWRITTEN:
        return meta
    lengths = tuple(VARIES if isinstance(length, sizes.Dim) else length for length in meta.shape)
    return values.declared(meta._replace(shape=lengths))


class While:
    """A loop that runs its block for as long as `cond` holds. The block must write to `cond`."""

    def __init__(self, cond: Tensor, is_test: bool = False, name: str | None = None) -> None:
        require_type(cond, Tensor, "While: cond must be a Tensor")
        self._condition = values.as_condition(cond, "While: cond")

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Return the context in which the body is written."""
        body = Recording("While")
        with body.open(repeats=True):
            yield
        loop(self._condition, [], lambda: [*body.play(), self._condition])


class Switch:
    """Runs the block of the first case that holds, or else that of `default`."""

    def __init__(self, name: str | None = None) -> None:
        self._is_inside = False
        self._is_open: Any = True  # whether no earlier case holds

    def __enter__(self) -> Switch:
        self._is_inside = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_inside = False

    def case(self, condition: Tensor) -> contextlib.AbstractContextManager[None]:
        """Return the context in which the block of one case is written."""
        require_type(condition, Tensor, "Switch.case: condition must be a Tensor")
        holds = reshape(values.as_condition(condition, "Switch.case: condition"), ())
        is_chosen, self._is_open = holds & self._is_open, ~holds & self._is_open
        return self._block_if(is_chosen)

    def default(self) -> contextlib.AbstractContextManager[None]:
        """Return the context of the block that runs if no case holds."""
        if self._is_open is True:
            raise ValueError("Switch.default: there must be a case before it")
        return self._block_if(self._is_open)

    @contextlib.contextmanager
    def _block_if(self, condition: Tensor) -> Iterator[None]:
        if not self._is_inside:
            raise ValueError("a case must be inside `with Switch()`")
        body = Recording("Switch")
        with body.open(repeats=False):
            yield
        branch(condition, body.play, list)


def Assert(
    cond: Tensor, data: Sequence[Tensor] | None = None, summarize: int = 20, name: str | None = None
) -> None:
    """Make a run raise ValueError unless `cond` holds, after printing some elements of `data`."""
    require_type(cond, Tensor, "Assert: cond must be a Tensor")
    require_type(data, list | tuple | None, "Assert: data must be a list")
    holds = values.as_condition(cond, "Assert: cond")

    def fail() -> list[Symbolic]:
        for tensor in data or ():
            Print(tensor, summarize=summarize, print_phase="forward")
        ensure(holds, f"{name or 'an assertion'} does not hold")
        return []

    branch(holds, list, fail)
