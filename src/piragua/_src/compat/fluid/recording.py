"""The body of a `with` statement as a function.

Python runs such a body once, but a loop is traced until its variables' shapes are settled. So the
body is recorded in a block that joins no Program, and that block is replayed. A layer is recorded
as a call, since the ops that it comes to depend on sizes that may change from trip to trip.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from piragua._src.control import values
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import leaves, with_leaves
from piragua._src.dispatch import OPS, OpDef, Symbolic, Tensor
from piragua._src.dispatch.modes import BlockScope
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import Node
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import current_tracer, snapshot, unlink
from piragua._src.ir.program import Block, Value, map_operands
from piragua._src.ops.basic import full
from piragua._src.static.builder import ProgramCopy, needed_for

# True for the scope of a body, and False for one in which a call is being tried.
_defers = weakref.WeakKeyDictionary[BlockScope, bool]()


def tensors_in(tree: Any) -> list[Tensor]:
    """Return the tensors in any lists, tuples and dicts."""
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def with_tensors(tree: Any, tensors: Sequence[Tensor]) -> Any:
    """Return `tree` with others in the places of its tensors."""
    waiting = iter(tensors)
    return with_leaves(tree, [next(waiting) if isinstance(x, Tensor) else x for x in leaves(tree)])


class _Call(OpDef[Any]):
    def replay(self, operands: tuple[Any, ...], attrs: tuple[Any, ...], blocks: Any) -> Any:
        return tensors_in(deferred(attrs[0], operands[0]))


def _signature(inputs: Sequence[Meta], function: Any) -> None:
    """A function of a list of tensors, to be called when the body is replayed."""


_CALL = _Call(_signature, name="fluid.call")
del OPS[_CALL.name]  # no Program ever holds one


def is_recording() -> bool:
    """Tell whether ops are going into the body of a `with` statement."""
    scope = state.tracer.scope if state.tracer else None
    while scope is not None and scope not in _defers:
        scope = scope.outer
    return scope is not None and _defers[scope]


def _taped(tensors: Sequence[Tensor]) -> None:
    """Let any of them have a gradient, so that setting `stop_gradient` is recorded as an op."""
    for tensor in tensors:
        if tensor.dtype.kind == "f":
            Node((), [tensor.meta]).attach([tensor])


def deferred(function: Callable[[Sequence[Tensor]], Any], tensors: Sequence[Tensor]) -> Any:
    """Return `function(tensors)`. In a body, only record the call and describe its results."""
    if not is_recording():
        return function(tensors)
    tracer = current_tracer()
    trial = tracer.new_scope((), {})
    _defers[trial] = False
    with tracer.inside(trial):
        found = function(tensors)
    unlink(trial.block.ops)
    metas = [values.declared(values.seen_from(tracer.block, x.meta)) for x in tensors_in(found)]
    results = tracer.append(_CALL, (tuple(map(tracer.lift, tensors)),), (function,), metas)
    _taped(results)
    return with_tensors(found, results)


@contextlib.contextmanager
def _without_contents(block: Block | None) -> Iterator[None]:
    """Forget what the integers around a body hold, since the body may change them."""
    known = []
    while block is not None:
        for value in (*block.args, *(result for op in block.ops for result in op.results)):
            known.append((value, value.content, list(value.symbols)))
            value.content = None
        block = block.outer
    try:
        yield
    finally:
        for value, content, symbols in known:
            value.content, value.symbols = content, symbols


class Body:
    """Ops that are recorded once, and added to the Program any number of times."""

    def __init__(self) -> None:
        self._tracer = current_tracer()
        self._scope = self._tracer.new_scope((), {})
        self._block = self._scope.block
        self._before: dict[Tensor, Value] = {}  # what each tensor that it writes to held outside
        _defers[self._scope] = True

    @contextlib.contextmanager
    def recording(self, repeats: bool = False) -> Iterator[None]:
        """Record the ops of a block. With `repeats`, it may read what it wrote on the last trip."""
        forgetting = _without_contents(self._tracer.block) if repeats else contextlib.nullcontext()
        try:
            with forgetting, self._tracer.inside(self._scope):
                yield
        finally:
            unlink(self._block.ops)
        self._before = {x: self._tracer.lift(x)._value for x in self._scope.written}
        for target, final in self._scope.written.items():
            is_unset = target.meta.shape == (0,) and target.meta.layout is Layout.DENSE
            if is_unset and isinstance(target, Symbolic):  # as `create_tensor` leaves it
                overwrite(target, full((0,) * final.ndim, 0, final.dtype))

    @contextlib.contextmanager
    def outside(self) -> Iterator[None]:
        """While recording, add the ops of a block to the Program, before the body."""
        tracer = self._tracer
        inner = tracer.block, tracer.scope
        assert self._block.outer is not None
        tracer.block, tracer.scope = self._block.outer, self._scope.outer
        try:
            yield
        finally:
            tracer.block, tracer.scope = inner

    def argument(self, meta: Meta) -> Tensor:
        """Return a tensor of the body, for which each replay gives another."""
        self._block.args.append(Value(meta, self._block))
        tensor = symbolic(self._block.args[-1])
        _taped([tensor])
        return tensor

    def hoisted(self, tensor: Tensor) -> Tensor:
        """Return `tensor` for use before the body, which may have computed it from outer ones."""
        if not isinstance(tensor, Symbolic) or tensor._value.block is not self._block:
            return tensor
        copy, needed = self._copy(), needed_for(self._block, [tensor._value.producer])
        reads = (value for op in needed for value in (*op.inputs(), *op.captures()))
        if not set(self._block.args).isdisjoint((*reads, tensor._value)):
            raise ValueError("an input or a first state of a recurrence cannot depend on its steps")
        with self.outside():
            for op in filter(needed.__contains__, self._block.ops):
                operands = map_operands(copy.tensors.__getitem__, op.operands)
                copy.tensors.update(zip(op.results, copy.operation(op, operands), strict=True))
        return copy.tensors[tensor._value]

    def _copy(self) -> ProgramCopy:
        copy = ProgramCopy(self._tracer.program.parameters, self._test_forms())
        for value in self._block.captures():
            copy.tensors[value] = self._scope.captured.get(value, symbolic(value))
        return copy

    def _test_forms(self) -> dict[Value, Any]:
        return getattr(self._tracer, "test_forms", {})

    def replay(self, arguments: Sequence[Tensor] = (), wanted: Sequence[Any] = ()) -> list[Tensor]:
        """Add the ops and their writes to the Program, and return what stands for `wanted`."""
        copy = self._copy()
        for target, value in self._before.items():
            copy.tensors[value] = snapshot(self._tracer.lift(target))
        copy.block(self._block, *arguments)
        self._test_forms().update(copy.new_test_forms)

        def copy_of(x: Any) -> Tensor:
            return copy.tensors.get(x._value, x) if isinstance(x, Symbolic) else x

        for target, final in self._scope.written.items():
            overwrite(target, copy_of(final))
        return [*map(copy_of, wanted)]
