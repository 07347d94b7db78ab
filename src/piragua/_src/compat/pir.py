"""What Paddle's own tests and passes use of PIR, beyond `piragua.pir`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSet, Sequence
from typing import Any, TypeVar

from piragua._src.autograd import engine
from piragua._src.core.dtypes import int64
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.ir import program as ir
from piragua._src.nn import parameter
from piragua._src.ops.basic import as_type, assign, expand, reshape
from piragua._src.ops.creation import full
from piragua._src.ops.generator import KEY, random_key
from piragua._src.ops.random import draw_order
from piragua._src.static import retaping
from piragua._src.static.backward import gradients
from piragua._src.static.builder import ProgramCopy, builder_of
from piragua._src.static.editing import block_of
from piragua._src.static.inspection import Block, IrMapping, Operation
from piragua._src.static.program import Program
from piragua._src.static.switch import disable_static, enable_static

Function = TypeVar("Function", bound=Callable[..., Any])


class IrGuard(contextlib.ContextDecorator):
    """Static mode for the length of a block. There is one kind of Program, old IR or new."""

    def __enter__(self) -> None:
        self._was_eager = state.tracer is None
        if self._was_eager:
            enable_static()

    def __exit__(self, *exception: object) -> None:
        if self._was_eager:
            disable_static()


class DygraphPirGuard(contextlib.nullcontext[None]):
    """Chooses the IR for a block and leaves the mode alone, so it has nothing to do."""


def in_static_mode(function: Function) -> Function:
    """Decorate a test, so that it runs inside an `IrGuard`."""
    return IrGuard()(function)


def fill_constant(
    shape: Any,
    dtype: Any,
    value: Any,
    force_cpu: bool = False,
    out: Tensor | None = None,
    place: Any = None,
    name: str | None = None,
) -> Tensor:
    """Return a tensor whose every element is `value`, in `out` if that is given."""
    filled = full(shape, value, dtype, device=place)
    return filled if out is None else overwrite(out, filled)


def shuffle_batch(x: Tensor, seed: int | Tensor | None = None) -> Tensor:
    """Return `x` with its vectors along the last axis in a random order, which `seed` fixes."""
    rows = reshape(x, (-1, x.meta.shape[-1]))
    if seed is None:
        key = random_key()
    else:
        first = seed if isinstance(seed, Tensor) else full([1], seed, "int64")
        key = expand(as_type(reshape(first, (1,)), int64), KEY.shape)
    return reshape(rows[draw_order(key, rows.meta.shape[0], int64)], x.meta.shape)


def create_parameter(
    dtype: Any, shape: Sequence[int], name: str | None = None, *, initializer: Any, **settings: Any
) -> Tensor:
    """Return a new parameter. The settings are those of `ParamAttr`."""
    rate = settings.pop("optimize_attr", {}).get("learning_rate", 1.0)
    attr = parameter.ParamAttr(name, initializer, rate, **settings)
    return parameter.create_parameter(shape, dtype, attr=attr)


def clone_program(program: Program) -> tuple[Program, tuple[list[Symbolic], list[Symbolic]]]:
    """Return a copy of `program`, and its values with their copies, as two lists."""
    mapping = IrMapping()
    clone = program.clone(mapping)
    values = [result for op in program.global_block().ops for result in op.results()]
    return clone, (values, [*map(mapping.look_up, values)])


def append_shadow_output(program: Program, value: Symbolic, name: str, offset: int = 0) -> None:
    """Mark a value as an output, which passes keep and a run can fetch by `name`."""
    program.value_of(value)  # which refuses that of another Program
    program.named[name] = value


def _external(op: ir.Operation) -> list[ir.Value]:
    return list(dict.fromkeys([*op.inputs(), *op.captures()]))


def get_used_external_value(user: Block | Operation) -> list[Symbolic]:
    """Return the values from outside that a block, or an operation and its blocks, reads."""
    if isinstance(user, Block):
        block, values = user._block, user._block.captures()
    else:
        block, values = block_of(user._op), _external(user._op)
    return [*map(builder_of(block).handle, values)]


def build_pipe_for_block(block: Block) -> None:
    """Prepare a block for its gradient. That computes the block again, so it needs nothing."""


def has_vjp(op: Operation) -> bool:
    """Tell whether a gradient can pass through an operation."""
    return retaping.has_gradient(op._op)


def call_vjp(
    op: Operation,
    inputs: Sequence[Sequence[Symbolic]],
    outputs: Sequence[Sequence[Symbolic]],
    out_grads: Sequence[Sequence[Tensor | None]],
    stop_gradients: Sequence[Sequence[bool]],
) -> list[list[Tensor | None]]:
    """Add the gradient of one operation. Return that of each of `inputs`, grouped as they are."""
    if not has_vjp(op):
        raise ValueError(f"call_vjp: {op.name()} has no gradient")
    builder = builder_of(block_of(op._op))
    pairs = [list(zip(*group, strict=False)) for group in zip(inputs, stop_gradients, strict=False)]
    wanted = {x._value for group in pairs for x, stop in group if not stop}
    copy = ProgramCopy(builder.program.parameters, {})
    with using(grad_enabled=True):  # a repeat of the operation, on leaves of its own
        for value in _external(op._op):
            copy.tensors[value] = leaf = assign(builder.handle(value))
            leaf.stop_gradient = value not in wanted
        sources = dict(copy.tensors)
        copy.run(block_of(op._op), {op._op}, current_tracer())
    results = (copy.tensors[x._value] for group in outputs for x in group)
    seeds = (grad for group in out_grads for grad in group)
    seeded = {x: seed for x, seed in zip(results, seeds, strict=False) if seed is not None}
    found = engine.gradients([*seeded], [*sources.values()], [*seeded.values()], create_graph=True)
    grads = dict(zip(sources, found, strict=True))
    # A value that is taken twice has its whole gradient in the first place.
    return [[None if stop else grads.pop(x._value, None) for x, stop in group] for group in pairs]


def _key(tensor: Tensor) -> object:
    return tensor._value if isinstance(tensor, Symbolic) else tensor


class ValueDict(MutableMapping[Tensor, Any]):
    """A dict whose keys are the values of a Program, whichever tensors stand for them."""

    def __init__(
        self, iter: Any = None, *, default_factory: Callable[[], Any] | None = None
    ) -> None:
        self._items: dict[object, tuple[Tensor, Any]] = {}
        self._default_factory = default_factory
        self.update(iter or {})

    def __getitem__(self, key: Tensor) -> Any:
        if key not in self and self._default_factory is not None:
            self[key] = self._default_factory()
        return self._items[_key(key)][1]

    def __contains__(self, key: Any) -> bool:
        return _key(key) in self._items

    def __setitem__(self, key: Tensor, item: Any) -> None:
        self._items[_key(key)] = key, item

    def __delitem__(self, key: Tensor) -> None:
        del self._items[_key(key)]

    def __iter__(self) -> Iterator[Tensor]:
        return (key for key, _ in self._items.values())

    def __len__(self) -> int:
        return len(self._items)

    def copy(self) -> ValueDict:
        """Return a shallow copy."""
        return ValueDict(self, default_factory=self._default_factory)


class ValueSet(MutableSet[Tensor]):
    """A set of the values of a Program, whichever tensors stand for them."""

    def __init__(self, iter: Iterable[Tensor] | None = None) -> None:
        self._items: dict[object, Tensor] = {}
        self.update(iter or ())

    def __contains__(self, value: Any) -> bool:
        return _key(value) in self._items

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._items.values())

    def __len__(self) -> int:
        return len(self._items)

    def add(self, value: Tensor) -> None:
        """Add a value."""
        self._items.setdefault(_key(value), value)

    def discard(self, value: Tensor) -> None:
        """Remove a value, if it is there."""
        self._items.pop(_key(value), None)

    def update(self, other: Iterable[Tensor]) -> None:
        """Add several values."""
        for value in other:
            self.add(value)

    def copy(self) -> ValueSet:
        """Return a shallow copy."""
        return ValueSet(self)


def calc_gradient(
    outputs: Any, inputs: Any, grad_outputs: Any = None, no_grad_set: Any = None
) -> list[Tensor | None]:
    """Return the gradient of `outputs` for each of `inputs`, or None where none arrives."""
    seeds = None if isinstance(grad_outputs, list) and not grad_outputs else grad_outputs
    return gradients(outputs, inputs, seeds, None if no_grad_set is None else list(no_grad_set))


def calc_gradient_helper(
    outputs: Any, inputs: Any, grad_outputs: Any = None, no_grad_set: Any = None
) -> ValueDict:
    """Return `[[gradient]]` for each of `inputs`, or `[]` where none arrives."""
    found = calc_gradient(outputs, inputs, grad_outputs, no_grad_set)
    pairs = zip(as_list(inputs), found, strict=True)
    return ValueDict([(x, [[grad]]) for x, grad in pairs if grad is not None], default_factory=list)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
) -> list[Tensor | None]:
    """Do what `calc_gradient` does. A Program always keeps its graph, and allows unused inputs."""
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; use append_backward")
    blocked = [no_grad_vars] if isinstance(no_grad_vars, Tensor) else no_grad_vars
    return calc_gradient(outputs, inputs, grad_outputs, blocked)
