"""Writes that eager code would see through shared memory, which a Program does not have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from piragua._src.autograd.py_layer import pylayer
from piragua._src.compiler.settings import call_with_inputs
from piragua._src.core.dtypes import LOW_PRECISION, DType
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.readings import Reading, fixed
from piragua._src.core.sizes import Shape
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Effect, Symbolic, Tensor, dispatcher, structure
from piragua._src.dispatch.modes import Proceed
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import Tracer
from piragua._src.ir.program import flatten_operands
from piragua._src.jit.modes import current
from piragua._src.jit.preamble import Preamble, require_known
from piragua._src.jit.semantics.effects import call_python
from piragua._src.jit.semantics.unset import require_set
from piragua._src.ops.basic import (
    assign,
    detach,
    expand,
    full,
    inverse_permutation,
    reshape,
    transpose,
)
from piragua._src.ops.indexing import with_part
from piragua._src.ops.straight_through import with_value

_SHARING = "a tensor shares memory with another that is changed in place"


class _Derivation(NamedTuple):
    """How a view is read from its source and, if it can be, written back."""

    source: Symbolic
    metas: tuple[Meta, Meta]  # of the source and the view, when this held
    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor] | None


def _keeping_gradient(target: Tensor, value: Tensor) -> Tensor:
    """A write under `no_grad` leaves a tensor its place on the tape. A Program says so in ops."""
    if state.grad_enabled or target.stop_gradient:
        return value
    if target.meta != value.meta or target.dtype.kind not in "fc":
        return value
    with using(grad_enabled=True):
        return with_value(target, detach(value))


class ViewTracer(Tracer):
    """Knows which tensors would share memory, and which of them have missed a write.

    A write to a view goes back to the tensor that was viewed, and a stale view is read anew. What
    cannot be done so is refused. A tracer that `is_exact` also refuses where a gradient passes
    through the write, and leaves it to eager code which tensors that puts on the tape.
    """

    def __init__(self, is_exact: bool) -> None:
        super().__init__()
        self._is_exact = is_exact
        self.preamble: Preamble | None = None  # set if some lengths or numbers may change
        self._roots: dict[Tensor, frozenset[Tensor]] = {}  # the owners of what a view may show
        self._views: dict[Tensor, list[Tensor]] = {}  # by root
        self._derivations: dict[Tensor, _Derivation] = {}
        self._copied_views: set[Tensor] = set()
        self._holders: dict[Tensor, set[Tensor]] = {}  # the tensor arrays that hold each root
        self._stale: set[Tensor] = set()
        self.written: set[Tensor] = set()
        self.taped_writes: set[Tensor] = set()  # the targets of writes that a gradient passes

    def handle_of(self, tensor: Tensor) -> Symbolic:
        """Return the handle that stands for `tensor`, even if it is stale."""
        if isinstance(tensor, Symbolic):
            return tensor
        return self._lifted[tensor] if tensor in self._lifted else super().lift(tensor)

    def roots_of(self, tensor: Tensor) -> frozenset[Tensor]:
        """Return the tensors whose memory `tensor` may be in."""
        handle = self._lifted.get(tensor, tensor)
        return self._roots.get(handle) or frozenset([handle])

    def is_copied_view(self, tensor: Tensor) -> bool:
        """Tell whether the Program has a copy where eager code would show another's memory."""
        return not self._copied_views.isdisjoint(self.roots_of(tensor))

    def is_stale(self, tensor: Tensor) -> bool:
        """Tell whether `tensor` has missed a write."""
        return self._lifted.get(tensor, tensor) in self._stale

    def lift(self, tensor: Tensor) -> Symbolic:
        """Return `tensor` as a tensor of the Program, with all writes to its memory."""
        if not self._stale or not self.is_stale(tensor):
            return super().lift(tensor)
        derivation = self._derivation_of(self._lifted.get(tensor, tensor))
        if derivation is None:
            self.refuse()
        return super().lift(derivation.read(self.lift(derivation.source)))  # type: ignore[union-attr]

    def refuse(self) -> None:
        """Report the use of a stale tensor."""
        if tracing := current():
            tracing.decline(_SHARING)
        raise ValueError(f"{_SHARING}: assign to its index, as in x[0] += 1, or clone() the view")

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Record a call. A float that changes from call to call becomes an operand, if it can."""
        if self.preamble is not None and op is not full and not _has_narrow_gradient(op, operands):
            positions = [n for n, attr in enumerate(attrs) if _is_changing_float(attr)]
            if positions:
                result = call_with_inputs(op, operands, attrs, positions, self.preamble.tensor_of)
                if result is not NotImplemented:
                    return result
        return super().apply(op, operands, attrs, proceed)

    def append(
        self, op: Any, operands: tuple[Any, ...], attrs: tuple[Any, ...], *rest: Any, **named: Any
    ) -> list[Tensor]:
        """Add an operation, and note what its results are views of."""
        require_set(flatten_operands(operands))
        if self.preamble is not None:
            if op is full and type(attrs[1]) is Reading:
                return [_filled(self.preamble, *attrs)]
            _require_constant(op, attrs)
        results = super().append(op, operands, attrs, *rest, **named)
        if op is pylayer:  # it copies what `forward` has returned
            for result, source in zip(results, operands[0], strict=True):
                if source in self._roots or any(source is x for x in operands[1]):
                    self.note_sharing(result, [source])
                    self._roots[result] |= {result}
                    self._copied_views.add(result)
        elif op.is_view:
            (view,), source = results, operands[0]
            self.note_sharing(view, [source])
            if op is not reshape or self._is_surely_viewed(source, view):
                self._derivations[view] = _derivation_for(op, operands, attrs, view)
        return results

    def _is_surely_viewed(self, source: Tensor, view: Tensor) -> bool:
        """A reshape copies what is not contiguous, unless it only adds and drops unit axes."""
        lengths = ([n for n in x.meta.shape if n != 1] for x in (source, view))
        maker = source._value.producer  # type: ignore[attr-defined]
        # What the caller gives may lie in memory in any order.
        is_given = maker is None or maker.definition in (structure.data, structure.parameter)
        is_contiguous = source not in self._roots and not (is_given and self._is_exact)
        return is_contiguous or next(lengths) == next(lengths)

    def note_sharing(self, view: Tensor, sources: Iterable[Tensor]) -> None:
        """Learn that eager code may get `view` in the memory of one of `sources`."""
        roots = frozenset().union(self._roots.get(view, ()), *map(self.roots_of, sources))
        self._roots[view] = roots
        for root in roots:
            self._views.setdefault(root, []).append(view)

    def note_held(self, item: Tensor, array: Tensor) -> None:
        """Learn that `array` stands for a list which holds `item`."""
        for root in self.roots_of(self.handle_of(item)):
            self._holders.setdefault(root, set()).add(array)

    def note_part(self, part: Tensor, whole: Tensor, steps: Sequence[Any]) -> None:
        """Learn that eager code would get `part` as a view, by these steps of an index."""
        source = self.handle_of(whole)
        self.note_sharing(part, [source])

        def read(tensor: Tensor) -> Tensor:
            for step in steps:
                tensor = step.read(tensor)
            return tensor

        def write(tensor: Tensor, value: Tensor) -> Tensor:
            return with_part(tensor, list(steps), value)

        if part is not source:
            self._derivations[part] = _Derivation(source, (source.meta, part.meta), read, write)

    def _derivation_of(self, view: Tensor) -> _Derivation | None:
        derivation = self._derivations.get(view)
        return (
            derivation
            if derivation and derivation.metas == (derivation.source.meta, view.meta)
            else None
        )

    def _may_have_gradient(self, *tensors: Tensor) -> bool:
        if all(tensor.stop_gradient for tensor in tensors):
            return False
        # The variables of a loop are taken to have one, even if nothing before the loop does.
        values = (value for op in self.program.block.ops for value in op.results)
        return not all(value.stop_gradient for value in values)

    def write(self, target: Tensor, value: Tensor) -> None:
        """Write to `target`, or else to the tensor that it is a view of."""
        handle = self.handle_of(target)
        if state.grad_enabled and self._may_have_gradient(handle, value):
            self.taped_writes.add(handle)
            for root in self.roots_of(handle) if self._is_exact else ():
                for view in self._views.get(root, ()):
                    self._derivations.pop(view, None)
        derivation = self._derivation_of(handle)
        if derivation and derivation.write and value.meta == handle.meta:
            source = next(
                (x for x, y in self._lifted.items() if y is derivation.source), derivation.source
            )
            self.write(source, derivation.write(self.lift(source), value))
        else:
            self.overwrite(target, _keeping_gradient(target, value))

    def overwrite(self, target: Tensor, value: Tensor) -> None:
        """Make `target` mean `value`, and note which other tensors miss that."""
        handle, value = self.handle_of(target), self.lift(value)
        roots, before = self.roots_of(handle), handle.meta
        self._stale.discard(handle)
        self._derivations.pop(handle, None)
        super().overwrite(target, value)
        self.written.add(handle)
        if before.dtype is value.dtype and may_match(before.shape, value.meta.shape):
            for root in roots:
                self._stale |= {root, *self._views.get(root, ())} - {handle}
                self._stale |= self._holders.get(root, set())
        if before.dtype is not value.dtype or before.shape != value.meta.shape:
            # As after `reshape_`, it is now whatever `value` is.
            self.note_sharing(handle, [value])


def _is_changing_float(attribute: object) -> bool:
    return type(attribute) is Reading and isinstance(attribute, float)


def _has_narrow_gradient(op: Primitive, operands: Operands) -> bool:
    """A gradient rule would combine 16-bit floats with the input, which has 32 bits."""
    tensors = flatten_operands(operands) if op.rules and state.grad_enabled else ()
    return any(x.dtype in LOW_PRECISION and not x.stop_gradient for x in tensors)


def _filled(preamble: Preamble, shape: Shape, number: Reading, dtype: DType) -> Tensor:
    """Do `full` for a float that changes from call to call."""
    given = preamble.tensor_of(number, dtype)
    return expand(given, shape) if shape else assign(given)


def _require_constant(op: Any, attrs: tuple[Any, ...]) -> None:
    """Keep Readings out of a Program, and out of the user's functions that a run calls."""
    for attribute in leaves(attrs):
        fixed(attribute)
    calls_back = op is pylayer or Effect.PYTHON in op.effects or any(map(callable, attrs))
    if calls_back and op is not call_python:
        require_known()


def _derivation_for(
    op: Any, operands: tuple[Any, ...], attrs: tuple[Any, ...], view: Tensor
) -> _Derivation:
    def read(source: Tensor) -> Tensor:
        return dispatcher.apply(op, (source, *operands[1:]), attrs)

    def write(source: Tensor, value: Tensor) -> Tensor:
        if op is reshape:
            return reshape(value, source.meta.shape)
        return transpose(value, inverse_permutation(attrs[0]))

    source, is_invertible = operands[0], op is reshape or op is transpose
    return _Derivation(source, (source.meta, view.meta), read, write if is_invertible else None)
