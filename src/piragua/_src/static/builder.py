"""The tracer of static mode, and the copying of what it has recorded."""

from __future__ import annotations

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from piragua._src.autograd.py_layer import pylayer
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Effect, Symbolic, Tensor, structure
from piragua._src.dispatch.modes import BlockScope
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Edge, edge_of
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer, rebind, snapshot
from piragua._src.ir import program as ir
from piragua._src.ir.program import Operation, Value, map_operands
from piragua._src.runtime.interpreter import Run
from piragua._src.static.retaping import retape

TestForms: TypeAlias = "Mapping[Value, functools.partial[Tensor]]"


class RootBlock(ir.Block):
    """The outermost block of a `static.Program`. Through it a value finds its Program."""

    owner: Any


def owner_of(block: ir.Block) -> Any:
    """Return the `static.Program` that a block is part of, or None."""
    while block.outer is not None:
        block = block.outer
    return block.owner if isinstance(block, RootBlock) else None


def builder_of(block: ir.Block) -> StaticTracer:
    """Return the tracer of the `static.Program` that a block is part of."""
    owner = owner_of(block)
    if owner is None:
        raise ValueError("only a static Program can be edited, not the trace of a function")
    return owner.builder


class StaticTracer(Tracer):
    """A tracer that remembers its tensors, and treats parameters of one name as one."""

    is_static_mode = True

    def __init__(self, owner: Any, on_parameter: Callable[[str, Tensor, bool], None]) -> None:
        program = ir.Program()
        program.block = RootBlock()
        program.block.owner = owner
        super().__init__(program)
        self.test_forms: dict[Value, functools.partial[Tensor]] = {}
        self._handles: dict[Value, Any] = {}
        self._originals: dict[Tensor, Symbolic] = {}  # of tensors that have been written to
        self._differentiable = weakref.WeakSet[BlockScope]()  # those made while gradients were on
        self._on_parameter = on_parameter
        self.edits = 0  # how often it has changed, other than by growing at its end
        self.expected: dict[tuple[Operation, int], Meta] = {}  # by operands that were replaced
        self.compiled_by: str | None = None  # a pass that has kept its values, but not gradients
        # New operations belong before this one. They wait at the end of their block, where the
        # code that adds them looks for them, until `settle` moves those past `_settled`.
        self._anchor: Operation | None = None
        self._settled: dict[ir.Block, int] = {}
        self._checked_at = self._taped_at = 0  # as counts of edits
        self._edges: dict[Value, Edge] = {}  # places on a tape that is newer than the handles

    def handle(self, value: Value) -> Symbolic:
        """Return a tensor for `value`: the user's own, unless that has been written to since."""
        known = self._handles.get(value)
        if known is not None and known._value is value:
            return known
        known = symbolic(value)
        self._handles.setdefault(value, known)
        for other in (*self._lifted.values(), *self._originals.values()):
            if other._value is value:
                known._edge = edge_of(other)
        return known

    def holder(self, value: Value) -> Tensor:
        """Return the parameter that stands for `value` now, or else its handle."""
        parameters = (tensor for tensor, handle in self._lifted.items() if handle._value is value)
        return next(parameters, self.handle(value))

    def _known(self) -> list[Symbolic]:
        return [*self._handles.values(), *self._lifted.values(), *self._originals.values()]

    def as_arguments(self, widen: Callable[[Meta], Meta] | None) -> dict[Value, Tensor]:
        """Make each tensor around the new block stand for an argument of it, until it ends."""
        assert self.scope is not None
        tensors: dict[Tensor, Symbolic] = {x: x for x in self._handles.values()} | self._lifted
        found = {}
        for tensor, handle in tensors.items():
            if self.block.sees(handle._value):
                arg = Value(widen(handle.meta) if widen else handle.meta, self.block)
                arg.stop_gradient = handle.stop_gradient
                arg.content = None if widen else handle._value.content
                self.block.args.append(arg)
                self.scope.before[tensor], found[arg] = snapshot(handle), tensor
                rebind(handle, arg, None)
        return found

    def insertion_point(self) -> Operation | None:
        """Return the operation that new ones go before, or None for the Program's end."""
        return self._anchor

    def insert_before(self, anchor: Operation | None) -> None:
        """Have new operations go before `anchor`, or for None at the Program's end."""
        self._refuse_unfinished()
        self.settle()
        self._set_anchor(anchor)

    def _set_anchor(self, anchor: Operation | None) -> None:
        self._anchor = anchor if anchor and anchor.block else None
        self.block = (anchor and anchor.block) or self.program.block
        blocks = (self.block, self.program.block) if self._anchor else ()
        self._settled = {block: len(block.ops) for block in blocks}

    def settle(self) -> None:
        """Move the new operations to the insertion point."""
        for block, count in self._settled.items() if self.scope is None else ():
            if added := block.ops[count:]:
                del block.ops[count:]
                place = block.ops.index(self._anchor) if self._anchor in block.ops else 0
                block.ops[place:place] = added
                self._settled[block] = len(block.ops)
                self.edits += 1

    def _refuse_unfinished(self) -> None:
        if self.scope is not None:
            raise ValueError("a Program cannot be edited while a loop or a branch is being built")

    @contextlib.contextmanager
    def editing(self, leaving: Operation | None = None) -> Iterator[None]:
        """Let a block change the operations, of which one may be `leaving` its place."""
        self._refuse_unfinished()
        self.settle()
        anchor = self._anchor
        if anchor is not None and anchor is leaving:
            later = self.block.ops[self.block.ops.index(anchor) + 1 :]
            anchor = later[0] if later else None
        try:
            yield
        finally:
            self.edits += 1
            self._set_anchor(anchor)

    def substitute(self, old: Value, new: Value) -> None:
        """Make all that has been recorded with `old` use `new`."""
        super().substitute(old, new)
        for call in self.test_forms.values():
            for tensor in _tensors_in(call).values():
                if tensor._value is old:
                    rebind(tensor, new, None)

    def follow(self, replaced: Mapping[Value, Value]) -> None:
        """Make the handles of values stand for those that have replaced them."""
        for handle in self._known():
            if (new := replaced.get(handle._value, handle._value)) is not handle._value:
                rebind(handle, new, None)
                self._handles.setdefault(new, handle)

    def checked_block(self) -> ir.Block:
        """Return the outermost block, once it is known to define each value before its uses."""
        self.settle()
        block = self.program.block
        if self._checked_at != self.edits:
            _check_order(block, set())
            _check_shapes(self.expected)
            self.expected.clear()
            self._checked_at = self.edits
        return block

    def update_tape(self) -> None:
        """Tape the Program anew, if it has been edited since that was last done."""
        if self.compiled_by is not None:
            raise ValueError(f"gradients must be added before the pass {self.compiled_by}")
        self._retape()

    def _retape(self) -> None:
        if self._taped_at != self.edits and self.scope is None:
            old = {x._value: x._edge for x in self._known() if x._edge} | self._edges
            with self.active():
                self._edges = retape(self.checked_block(), old)
            self._taped_at = self.edits

    def handles(self) -> list[Symbolic]:
        """Return the tensors that were handed out for the results of the outermost block."""
        results = (value for op in self.program.block.ops for value in op.results)
        return [self._handles[value] for value in results if value in self._handles]

    def latest(self, tensor: Tensor) -> Value | None:
        """Return what an eager tensor holds when the Program ends, if the Program uses it."""
        return self.lift(tensor)._value if self._namesake(tensor) in self._names else None

    def _namesake(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Symbolic) or tensor in self._lifted:
            return tensor
        first = self.program.parameters.get(tensor._name or "", tensor)
        return first if first.meta == tensor.meta else tensor

    def lift(self, tensor: Tensor) -> Symbolic:
        """Return `tensor` as a tensor of the Program."""
        tensor = self._namesake(tensor)
        if self.edits and isinstance(tensor, Symbolic):
            tensor._edge = self._edges.get(tensor._value, tensor._edge)
        elif self.edits and tensor in self._lifted and is_removed(self._lifted[tensor]._value):
            del self._lifted[tensor]  # it gets a new operation
        return super().lift(tensor)

    def parameter_name(self, tensor: Tensor) -> str:
        """Return the name of an eager tensor in `Program.parameters`, entering it if need be."""
        name = super().parameter_name(tensor)
        self._on_parameter(name, tensor, False)
        return name

    def overwrite(self, target: Tensor, value: Tensor) -> None:
        """Make later uses of `target` mean `value`."""
        target = self._namesake(target)
        if self.scope is None and self.lift(target)._value.block is not self.block:
            raise ValueError("an op that is inserted into a block cannot write to an outer tensor")
        if not isinstance(target, Symbolic):
            self._on_parameter(self.parameter_name(target), target, True)
        if target not in self._originals:
            self._originals[target] = original = snapshot(self.lift(target))
            maker = original._value.producer
            if maker is not None and maker.definition is structure.data:
                target.name = target.name  # or it would lose the name that it is fed by
        super().overwrite(target, value)

    def new_scope(self, arg_metas: Iterable[Meta], notes: dict[int, Any]) -> BlockScope:
        """Return the scope of a new block."""
        scope = super().new_scope(arg_metas, notes)
        if state.grad_enabled:
            self._differentiable.add(scope)
        return scope

    def write(self, target: Tensor, value: Tensor) -> None:
        """Record a write. Under `no_grad` the target keeps its gradient, in a region too."""
        if not state.grad_enabled and self.scope in self._differentiable:
            handle = self.lift(target)
            if edge_of(handle) and handle.meta == value.meta:
                with using(grad_enabled=True):  # the region's gradient sees only operations
                    (value,) = pylayer([value], [handle], [], lambda grads, _: grads)
        super().write(target, value)

    def original(self, tensor: Tensor) -> Symbolic | None:
        """Return `tensor` as it was before the first write, if there has been one."""
        found = self._originals.get(self._namesake(tensor))
        return found if found is not None and self.block.sees(found._value) else None

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that undoes all that is recorded from now on, except writes."""
        if self.compiled_by is None:
            self._retape()  # a loop or a branch is about to be taped
        undo, count = super().checkpoint(), len(self._originals)

        def roll_back() -> None:
            undo()
            while len(self._originals) > count:
                self._originals.popitem()

        return roll_back

    def append(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        """Add an operation, and return handles on its results."""
        results = super().append(*args, **kwargs)
        self._handles.update(zip(self.block.ops[-1].results, results, strict=True))
        return results

    def note_test_form(self, result: Tensor, call: functools.partial[Tensor]) -> None:
        """Learn the call that gives `result` outside training."""
        given = [x._value for x in _tensors_in(call).values()]
        if isinstance(result, Symbolic) and result._value not in given:
            self.test_forms[result._value] = call


def is_removed(value: Value) -> bool:
    """Tell whether an edit or a pass has removed the operation that gave `value`."""
    return value.producer is not None and value.producer.block is None


def _check_order(block: ir.Block, defined: set[Value]) -> None:
    """Refuse a use that comes before its definition. A parameter is moved to the start."""
    defined.update(block.args)
    for op in list(block.ops):
        for value in (x for x in op.inputs() if x not in defined or not block.sees(x)):
            maker = value.producer
            if maker is None or maker.definition is not structure.parameter or not maker.block:
                raise ValueError(
                    f"after an edit, {op.definition.name} from {op.location} uses a value that is "
                    "not defined before it"
                )
            maker.block.ops.remove(maker)
            maker.block.ops.insert(0, maker)
            defined.add(value)
        for inner in op.blocks:
            _check_order(inner, defined)
        defined.update(op.results)


def _check_shapes(expected: Mapping[tuple[Operation, int], Meta]) -> None:
    """Refuse an operand of a new shape, since later operations may hold the old one as numbers."""
    for (op, index), meta in expected.items():
        shape = ir.flatten_operands(op.operands)[index].meta.shape
        if op.block is not None and not may_match(meta.shape, shape):
            raise ValueError(
                f"an edit gave {op.definition.name} from {op.location} the shape {list(shape)} "
                f"in place of {list(meta.shape)}; add a new operation for a new shape"
            )


def _tensors_in(call: functools.partial[Tensor]) -> dict[str, Symbolic]:
    return {name: x for name, x in call.keywords.items() if isinstance(x, Symbolic)}


def _reads(op: Operation) -> list[Value]:
    return [*op.inputs(), *op.captures()]


def needed_for(
    block: ir.Block,
    roots: Iterable[Operation | None],
    given: Collection[Value] = (),
    reads: Callable[[Operation], list[Value]] = _reads,
) -> set[Operation]:
    """Return `roots` and the operations of `block` that they depend on, except through `given`."""
    needed = set(filter(None, roots))
    for op in reversed(block.ops):
        if op in needed:
            needed.update(x.producer for x in reads(op) if x.producer and x not in given)
    return needed


def effects_of(op: Operation) -> set[str]:
    """Return what an operation and its blocks do, besides giving results and drawing keys."""
    inner = (each for block in op.blocks for each in block.walk())
    return {effect for each in (op, *inner) for effect in each.definition.effects} - {Effect.RANDOM}


def without_training(block: ir.Block, test_forms: TestForms) -> set[Operation]:
    """Return the operations that are left without training forms and updates under `no_grad`."""
    calls = {value.producer: call for value, call in test_forms.items() if value.block is block}
    arguments = {op: [x._value for x in _tensors_in(call).values()] for op, call in calls.items()}

    def needed(roots: Iterable[Operation | None]) -> set[Operation]:
        return needed_for(block, roots, reads=lambda op: arguments.get(op) or _reads(op))

    dropped = needed_for(block, calls) - needed(calls)
    writes = [op for op in block.ops if op.definition is structure.set_parameter]
    updating = needed_for(block, (op for op in writes if not op.differentiable))
    for op in block.ops:
        follows = op not in calls and any(value.producer in dropped for value in _reads(op))
        if not op.differentiable and (follows or op in updating):
            dropped.add(op)
    # A loop or a branch hands out the running statistics that a training form in it has moved.
    given = (x for call in test_forms.values() for x in call.keywords.values())
    frozen = {x._name for x in given if isinstance(x, Tensor) and not isinstance(x, Symbolic)}
    dropped.update(op for op in writes if op.attrs["parameter_name"] in frozen)
    return needed(set(block.ops) - dropped)


class ProgramCopy(Run):
    """Records operations of one Program in the one that is being built."""

    def __init__(
        self, parameters: Mapping[str, Tensor], test_forms: TestForms, for_test: bool = False
    ) -> None:
        super().__init__(dict(parameters), collections.defaultdict(list))
        self.test_forms, self.for_test = test_forms, for_test
        self.new_test_forms: dict[Value, functools.partial[Tensor]] = {}

    def run(self, block: ir.Block, kept: Collection[Operation], tracer: Tracer) -> None:
        """Copy the operations in `kept`, except those whose results are in `tensors` already."""
        with tracer.active():
            for op in block.ops:
                if op in kept and not (op.results and self.tensors.keys() >= set(op.results)):
                    # An operation that gives way to a test form may lack its operands.
                    operands = map_operands(self.tensors.get, op.operands)
                    # Snapshots, since a parameter's handle will stand for its new value.
                    results = [snapshot(tracer.lift(x)) for x in self.operation(op, operands)]
                    self.tensors.update(zip(op.results, results, strict=True))
            with using(grad_enabled=False):
                for name, value in self.updates.items():
                    overwrite(self.parameters[name], value)

    def operation(self, op: Operation, operands: tuple[Any, ...]) -> Sequence[Tensor]:
        """Return the results of the copy of `op`."""
        call = self.test_forms.get(op.results[0]) if op.results else None
        if call is not None:
            copies = {name: self.tensors[x._value] for name, x in _tensors_in(call).items()}
            call = functools.partial(call, **copies)
            if self.for_test:
                return [call()]
        results: Sequence[Any] = super().operation(op, operands)
        if call is not None:
            self.new_test_forms[results[0]._value] = call
        if op.definition is structure.data:
            results[0].stop_gradient = op.result.stop_gradient
        return results
