"""Modes: what stands between a call of an op and its kernel, for the length of a block.

A thread's modes form one stack, `state.modes`. From the top, they are mixed precision, tracing,
checking and profiling. The dispatcher gives each op to the top one, which may pass it on to those
below.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from piragua._src.core.dtypes import DType
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.tensor import Node, Symbolic, Tensor
from piragua._src.dispatch.traits import AmpRule
from piragua._src.ir.program import Block, Operation, Program, Value

Proceed: TypeAlias = Callable[[Primitive, Operands, Attrs], Any]
# For a tensor, those that eager code might hold as the same one, each with a flag that says if so.
Partners: TypeAlias = "dict[Tensor, dict[Tensor, Tensor]]"


class DispatchMode:
    """Sees each op call of its thread, after operands are promoted and attributes converted."""

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Return the op's results. `proceed` gets them from the modes below, or from a kernel."""
        return proceed(op, operands, attrs)


class AmpMode(DispatchMode, abc.ABC):
    """Chooses precisions. It gets calls as they were written, before any promotion."""

    dtype: DType  # the low precision

    @abc.abstractmethod
    def covers(self, rule: AmpRule) -> bool:
        """Tell whether it converts the operands of a public function as a whole."""

    @abc.abstractmethod
    def call(
        self,
        function: Callable[..., Any],
        rule: AmpRule,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Call an op or a public function on converted operands."""


class WatchingMode(DispatchMode, abc.ABC):
    """Lists what a call comes to, so that the cache of eager calls can repeat it."""

    @abc.abstractmethod
    def call(self, compiled: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        """Run a pure function that has been compiled for these tensors' Metas."""


class CheckingMode(DispatchMode, abc.ABC):
    """Looks at the results of steps: ops, and what stands for many ops but is one to the user.

    Inside a step it looks at nothing, since a mask or a `where` may hold infinities on purpose.
    """

    @property
    @abc.abstractmethod
    def is_looking(self) -> bool:
        """Whether this thread runs ops at once, and is inside no step."""

    @abc.abstractmethod
    def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return what `function` does, as one step."""

    @abc.abstractmethod
    def gradient(self, node: Node, pull: Callable[..., Any], /, *args: Any) -> Any:
        """Return what `pull` does for a node of the tape, as one step."""

    @abc.abstractmethod
    def run(self) -> Callable[[Operation, Callable[[], Sequence[Tensor]]], Sequence[Tensor]]:
        """Return what computes, as a step, each operation in one run of a Program."""


class ProfilingMode(DispatchMode, abc.ABC):
    """Times ops, and the steps that stand for many ops."""

    @abc.abstractmethod
    def span(
        self, name: str, kind: str, inputs: Sequence[object]
    ) -> contextlib.AbstractContextManager[None]:
        """Return a context that is timed. `kind` names one of Paddle's types of event."""


class BlockScope:
    """What the tracing of one nested block learns about the tensors around it."""

    def __init__(self, block: Block, outer: BlockScope | None, notes: dict[int, Any]) -> None:
        self.block = block
        self.outer = outer
        self.captured: dict[Value, Symbolic] = {}  # the outer values it reads that have gradients
        self.before: dict[Tensor, Symbolic] = {}  # each tensor it writes to, as it first was
        self.written: dict[Tensor, Symbolic] = {}  # the outer ones of those, as it leaves them
        self._notes = notes
        self._positions = itertools.count()

    def next_notes(self) -> dict[Any, Any]:
        """Return what the next loop or branch here noted when this block was last traced."""
        return self._notes.setdefault(next(self._positions), {})


class TracingMode(DispatchMode, abc.ABC):
    """What ops and writes ask of a tracer. `tracer.Tracer` says what each method does."""

    is_static_mode = False  # True if it records a whole script, and not one function
    keeps_composites = True  # False if it records their decompositions; see `ops.composite`
    program: Program
    block: Block
    scope: BlockScope | None  # None in the Program's own block
    location: str | None  # if set, used in place of the user's line
    sizes_as_tensors: bool  # whether `shape` gives unknown sizes as tensors, or as -1
    partners: Partners  # see `control.sharing`

    @abc.abstractmethod
    def lift(self, tensor: Tensor) -> Symbolic:
        """Return `tensor` as a tensor of the Program."""

    @abc.abstractmethod
    def write(self, target: Tensor, value: Tensor) -> None:
        """Record an in-place write."""

    @abc.abstractmethod
    def write_to_partners(self, target: Tensor) -> None:
        """Repeat a write to `target` on each tensor that may be the same one."""

    def original(self, tensor: Tensor) -> Symbolic | None:
        """Return `tensor` as it was before the first write. Only static mode remembers that."""
        return None

    def update_tape(self) -> None:
        """Make the tape agree with the Program. Only that of static mode can be edited."""

    def note_part(self, part: Tensor, whole: Tensor, steps: Sequence[object]) -> None:
        """Learn that eager code would get `part` as a view, by these steps of an index."""

    def note_test_form(self, result: Tensor, call: functools.partial[Tensor]) -> None:
        """Learn the call that gives `result` outside training. Only static mode needs it."""


class Conversion(Protocol):
    """What the layers below `to_static` ask of it while it converts Python code."""

    @property
    def is_strict(self) -> bool:
        """Whether a Program must be made, even of code that does not suit one."""

    @property
    def may_run_eagerly(self) -> bool:
        """Whether what is traced must do just what eager code would."""

    def __call__(self, function: Any, /) -> Any:
        """Return what to call in place of `function`."""

    def call_layer(self, layer: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        """Call a Layer, with its `forward` rewritten."""
