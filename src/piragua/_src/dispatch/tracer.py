"""Records op calls as the operations of a Program."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from piragua._src.core import assumptions, dtypes, names, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.names import unique_name
from piragua._src.dispatch import structure
from piragua._src.dispatch.modes import BlockScope, Proceed, TracingMode
from piragua._src.dispatch.opdef import OPS, opdef_of
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Edge, OpCall, OpNode, edge_of
from piragua._src.dispatch.tensor import Array, Symbolic, Tensor, symbolic
from piragua._src.ir.program import (
    VARIES,
    Block,
    Operation,
    Program,
    Value,
    flatten_operands,
    map_operands,
)

Function = TypeVar("Function", bound=Callable[..., Any])
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
MAX_TRACKED = 32  # elements of an integer tensor; enough for any shape


class Tracer(TracingMode):
    """Appends operations to `block` while it is the thread's tracer."""

    def __init__(self, program: Program | None = None) -> None:
        self.program = program or Program()
        self.block = self.program.block
        self.scope = None
        self.location = None
        self.sizes_as_tensors = False
        self.partners = {}
        self._lifted: dict[Tensor, Symbolic] = {}
        self._names: dict[Tensor, str] = {}

    def active(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which this tracer records the thread's op calls."""
        return using(tracer=self)

    def new_scope(self, arg_metas: Iterable[Meta], notes: dict[int, Any]) -> BlockScope:
        """Return the scope of a new block, which the caller fills and then gives to `append`."""
        return BlockScope(Block(arg_metas, self.block), self.scope, notes)

    @contextlib.contextmanager
    def inside(self, scope: BlockScope) -> Iterator[Block]:
        """Record into a nested block. Its writes to outer tensors end up in `scope.written`."""
        outer = self.block
        self.block, self.scope = scope.block, scope
        try:
            yield scope.block
        finally:
            self.block, self.scope = outer, scope.outer
            for target, before in scope.before.items():
                if before._value.block is not scope.block:
                    handle = self._lifted.get(target, target)
                    scope.written[target] = snapshot(handle)
                    rebind(handle, before._value, before._edge)
            scope.before.clear()

    def nested(self, arg_metas: Iterable[Meta] = ()) -> contextlib.AbstractContextManager[Block]:
        """Record into a new block that writes to no outer tensor."""
        return self.inside(self.new_scope(arg_metas, {}))

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that undoes all that is recorded from now on, except writes."""
        lengths = {block: len(block.ops) for block in (self.block, self.program.block)}
        tables: list[dict[Any, Any]] = [self._lifted, self._names, self.program.parameters]
        counts, numbering = [len(table) for table in tables], names.generator.counts.copy()

        def roll_back() -> None:
            for block, length in lengths.items():
                unlink(block.ops[length:])
                del block.ops[length:]
            for table, count in zip(tables, counts, strict=True):
                while len(table) > count:
                    table.popitem()
            names.generator.counts = numbering.copy()

        return roll_back

    def lift(self, tensor: Tensor) -> Symbolic:
        """Return `tensor` as a tensor of the Program. An eager one becomes a parameter."""
        if isinstance(tensor, Symbolic):
            tensor._reads += 1
            if not self.block.sees(tensor._value):
                raise ValueError("a tensor is used outside the Program or the block that made it")
            if self.scope and tensor._value.block is not self.block and edge_of(tensor):
                self.scope.captured.setdefault(tensor._value, snapshot(tensor))
            return tensor
        if tensor not in self._lifted:
            attrs = {
                "parameter_name": self.parameter_name(tensor),
                "shape": tensor.meta.shape,
                "dtype": tensor.dtype,
            }
            value = self.program.block.append(structure.parameter, (), attrs, [tensor.meta]).result
            value.stop_gradient = tensor.stop_gradient
            self._lifted[tensor] = symbolic(value)
        return self.lift(self._lifted[tensor])

    def parameter_name(self, tensor: Tensor) -> str:
        """Return the name of an eager tensor in `Program.parameters`, entering it if need be."""
        if tensor not in self._names:
            name = tensor._name = tensor._name or unique_name("generated_tensor")
            while self.program.parameters.setdefault(name, tensor) is not tensor:
                name = unique_name(tensor._name)
            self._names[tensor] = name
        return self._names[tensor]

    def overwrite(self, target: Tensor, value: Tensor) -> None:
        """Make later uses of `target` mean `value`. An eager target is written by each run."""
        handle, value = self.lift(target), self.lift(value)
        if self.scope:  # the operation that owns the block carries the write out of it
            self.scope.before.setdefault(target, snapshot(handle))
        elif handle is not target:
            structure.set_parameter(value, self.parameter_name(target))
        stays_trainable = value.stop_gradient and not handle.stop_gradient
        if stays_trainable:  # as an eager leaf does when it is written to under `no_grad`
            value = OPS["pd_op.assign"](value)
            value.stop_gradient = False
        rebind(handle, value._value, handle._edge if stays_trainable else edge_of(value))

    def write(self, target: Tensor, value: Tensor) -> None:
        """Record an in-place write, which a subclass may pass on to tensors that share memory."""
        self.overwrite(target, value)

    def substitute(self, old: Value, new: Value) -> None:
        """Make all that has been recorded with `old` use `new`."""
        old.replace_with(new)

    def write_to_partners(self, target: Tensor) -> None:
        """Repeat a write to `target` on each tensor that may be the same one."""
        for other, is_same in self.partners[target].items():
            sides = [lambda x=x: [x] for x in (target, other)]
            self.write(other, OPS["pd_op.if"].replay((is_same,), (), sides)[0])

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Record a call, and tape it as eager code would."""
        operands = map_operands(self.lift, operands)
        tensors = flatten_operands(operands)
        is_taped = state.grad_enabled and not all([tensor.stop_gradient for tensor in tensors])
        metas = map_operands(lambda tensor: tensor.meta, operands)
        result_metas, packer = op.result_metas(metas, attrs)
        if is_taped and op.decompose and not op.rules:
            return op.decompose(*operands, *attrs)
        results = self.append(op, operands, attrs, result_metas)
        if is_taped and op.rules:
            OpNode(OpCall(op, metas, attrs, packer), tensors, results, [x.meta for x in results])
        return packer(results)

    def append(
        self,
        op: Primitive,
        operands: Operands,
        attrs: Attrs,
        result_metas: Sequence[Meta],
        blocks: Sequence[Block] = (),
    ) -> list[Tensor]:
        """Add an operation on lifted operands, and return handles on its results."""
        values = map_operands(lambda tensor: tensor._value, operands)
        named = dict(zip(op.attribute_names, attrs, strict=True))
        if not all(self.block.sees(symbol.origin) for symbol in sizes.symbols_in(attrs)):
            raise ValueError(f"{op.label}: a size is used outside the block that it belongs to")
        operation = self.block.append(op, values, named, result_metas, blocks)
        operation.location = self.location if self.location is not None else user_line()
        operation.differentiable = state.grad_enabled
        _track_content(operation)
        return [symbolic(result) for result in operation.results]


def current_tracer() -> Tracer:
    """Return this thread's tracer, in code that runs only while a Program is being built."""
    tracer = state.tracer
    assert isinstance(tracer, Tracer), "no Program is being built"
    return tracer


def _set_stop_gradient(tensor: Symbolic, stop: bool) -> None:
    if stop and not tensor._value.stop_gradient and tensor._edge is not None:
        # The cut must be an operation, or a copy of the Program would not have it.
        tensor._value = OPS["pd_op.detach"](tensor)._value
        tensor._edge = None
    tensor._value.stop_gradient = bool(stop)


Symbolic.stop_gradient = property(  # type: ignore[assignment]
    operator.attrgetter("_value.stop_gradient"), _set_stop_gradient
)


def snapshot(tensor: Any) -> Symbolic:
    """Return a new handle on what a lifted tensor is now, at its place on the tape."""
    handle = symbolic(tensor._value)
    handle._edge = edge_of(tensor)
    return handle


def rebind(handle: Any, value: Value, edge: Edge | None) -> None:
    """Make a handle stand for another value, at another place on the tape."""
    handle._value, handle.meta, handle._edge = value, value.meta, edge


def unlink(operations: Iterable[Operation]) -> None:
    """Forget that operations use their inputs. Unlike `erase`, it leaves the producers alone."""
    for operation in operations:
        for value in operation.inputs():
            value.users.pop(operation, None)
        for block in operation.blocks:
            unlink(block.ops)


def trace(
    function: Callable[..., Sequence[Tensor]],
    inputs: dict[str, Meta],
    output_names: Sequence[str] | None = None,
    tracer: Tracer | None = None,
) -> Program:
    """Return the Program of a function from tensors to a list of tensors.

    Sizes below 0 vary. So do Dims, but the caller promises that equal ones stay equal.
    """
    tracer = tracer or Tracer()
    with tracer.active():
        outputs = function(*declare_inputs(inputs))
        for number, output in enumerate(outputs):
            structure.fetch(
                output, output_names[number] if output_names else f"fetch_name_{number}"
            )
    tracer.program.block.sweep()
    return tracer.program


def declare_inputs(metas: dict[str, Meta]) -> list[Tensor]:
    """Add inputs to the Program that is being built, with one new unknown for each Dim."""
    renamed: dict[sizes.Size, sizes.Size] = {}
    typical = sizes.Evaluator(lambda symbol: symbol.typical)
    inputs: list[Any] = [declare_input(name, meta) for name, meta in metas.items()]
    for tensor, meta in zip(inputs, metas.values(), strict=True):
        shape = []
        for old, new in zip(meta.shape, tensor.meta.shape, strict=True):
            is_dim = isinstance(old, sizes.Dim) and old != VARIES
            if is_dim and all(symbol.typical for symbol in sizes.symbols_in(old)):
                sizes.as_symbol(new).typical = max(typical(old), 1)  # type: ignore[union-attr]
            shape.append(renamed.setdefault(old, new) if is_dim else new)
        tensor.meta = tensor._value.meta = tensor.meta._replace(shape=tuple(shape))
    return inputs


def declare_input(name: str, meta: Meta) -> Tensor:
    """Add an input to the Program that is being built. Each unknown size is a new one."""
    shape = [-1 if isinstance(length, sizes.Dim) else length for length in meta.shape]
    if (assumed := assumptions.current()) is None:
        return structure.data(name, shape, meta.dtype, len(meta.lod))
    traced = assumed.traced_shape(state.tracer, name, shape)
    tensor = structure.data(name, traced, meta.dtype, len(meta.lod))
    assumed.learn(state.tracer, name, tensor.meta.shape)
    return tensor


def has_test_form(**settings: object) -> Callable[[Function], Function]:
    """Mark a function that a Program cloned for testing calls with other settings."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if state.tracer is None or not state.tracer.is_static_mode:
                return function(*args, **kwargs)
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            given |= {name: snapshot(x) for name, x in given.items() if isinstance(x, Symbolic)}
            result = function(*args, **kwargs)
            producer = result._value.producer if isinstance(result, Symbolic) else None
            if producer and len(producer.results) > 1:  # the test form replaces a whole operation
                result = OPS["pd_op.assign"](result)
            state.tracer.note_test_form(result, functools.partial(function, **given | settings))
            return result

        return call

    return decorate


def user_line() -> str:
    """Return the innermost line on the stack that is not piragua's own."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" if frame else ""


def _could_be_sizes(value: Value) -> bool:
    meta = value.meta
    is_index = meta.dtype in (dtypes.int32, dtypes.int64) and meta.layout is Layout.DENSE
    return is_index and isinstance(meta.numel, int) and meta.numel <= MAX_TRACKED


def _track_content(operation: Operation) -> None:
    """Work out the elements of a small integer result, by running the op on arrays of sizes."""
    kernel = opdef_of(operation).size_kernel
    operands = flatten_operands(operation.operands)
    if kernel is None or not all(map(_could_be_sizes, [*operation.results, *operands])):
        return
    if operands and all(value.content is None for value in operands):
        return

    def as_array(value: Value) -> Array:
        return np.array(value.elements(), object).reshape(value.meta.shape)

    metas = [result.meta for result in operation.results]
    function = kernel.bound({"out_meta": metas[0] if len(metas) == 1 else metas})
    try:
        answer = function(*map_operands(as_array, operation.operands), *operation.attrs.values())
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return  # it depends on a comparison of unknowns, or fails in a way that the run will report
    arrays = answer if isinstance(answer, (list, tuple)) else [answer]
    for result, array in zip(operation.results, arrays, strict=True):
        content = tuple(np.asarray(array, object).ravel().tolist())
        limit = 1 << (8 * result.meta.dtype.itemsize - 1)
        if all(isinstance(size, sizes.Dim) or -limit <= size < limit for size in content):
            result.content = content
