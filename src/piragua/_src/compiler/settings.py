"""Traces a function for any value of its float settings, which become inputs with no axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.readings import Reading
from piragua._src.core.settings import Expression, Setting
from piragua._src.dispatch import Tensor, dispatcher, structure
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.modes import Proceed
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer
from piragua._src.ir.program import flatten_operands, map_operands
from piragua._src.kernels import expression
from piragua._src.ops.basic import expand, full
from piragua._src.ops.elementwise import Elementwise

# A functor may have a shorter form for these, so it gets them as numbers; see `scalar.equals`.
_SPECIAL = (0, 1)
_STAND_INS = (Setting, Reading)  # for a float, in an eager call and in `to_static`


class SettingsTracer(Tracer):
    """Adds an input for each `Setting` that reaches an op, after the function's own inputs."""

    def __init__(self) -> None:
        super().__init__()
        self._input_names: dict[tuple[Expression, DType], str] = {}

    def setting_inputs(self) -> list[tuple[Expression, DType]]:
        """Return how to work out each of the added inputs, in order."""
        recipes = {name: recipe for recipe, name in self._input_names.items()}
        return [recipes[name] for name in self.program.inputs() if name in recipes]

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Record a call. One with a Setting among its attributes gets that as an operand."""
        positions = [n for n, attr in enumerate(attrs) if type(attr) is Setting]
        if not positions:
            return super().apply(op, operands, attrs, proceed)
        if op is full:
            shape, value, dtype = attrs
            number = self._input(value, dtype)
            return expand(number, shape) if shape else number
        result = call_with_inputs(op, operands, attrs, positions, self._input)
        if result is NotImplemented:
            return super().apply(op, operands, tuple(map(_pinned, attrs)), proceed)
        return result

    def _input(self, setting: Setting, dtype: DType) -> Tensor:
        names = self._input_names
        name = names.setdefault((setting.expression, dtype), f"setting{len(names)}")
        value = self.program.inputs().get(name)  # a loop that is traced again drops its own
        if value is None:
            attrs = {"name": name, "shape": (), "dtype": dtype, "lod_level": 0}
            value = self.program.block.append(structure.data, (), attrs, [Meta((), dtype)]).result
        return symbolic(value)


def call_with_inputs(
    op: Primitive,
    operands: Operands,
    attrs: Attrs,
    positions: Sequence[int],
    input_for: Callable[[Any, DType], Tensor],
) -> Any:
    """Trace a call whose attributes at `positions` stand for floats that change.

    Return NotImplemented if the op needs their values.
    """
    if any(kernel.is_from_user for kernel in op.kernels):  # it takes Python numbers
        return NotImplemented
    metas = map_operands(lambda tensor: tensor.meta, operands)
    op.result_metas(metas, attrs)  # its checks of the settings become guards
    if op.decompose and not (op.rules or isinstance(op, Elementwise)):
        return op.decompose(*operands, *attrs)
    dtype = dtypes.widened(flatten_operands(metas)[0].dtype) if metas else dtypes.bool_
    if isinstance(op, Elementwise):
        positions = [n for n in positions if attrs[n] not in _SPECIAL]
    numbers = tuple(attr.example if type(attr) in _STAND_INS else attr for attr in attrs)
    variant = _variant(op, tuple(positions))
    rest = [n for n in range(len(attrs)) if n not in positions]
    if dtype.kind != "f" or not variant.serves(metas, dtype, [numbers[n] for n in rest]):
        return NotImplemented
    moved = [input_for(attrs[n], dtype) for n in positions]
    kept = tuple(_pinned(attrs[n]) for n in rest)
    return dispatcher.apply(variant.op(numbers), (*operands, *moved), kept)


def _pinned(attr: Any) -> Any:
    """Return the value of what stands for a float, for which alone the trace then holds."""
    return float(attr) if type(attr) in _STAND_INS else attr


class _OpVariant:
    """An op that takes some of another's attributes as its last operands."""

    def __init__(self, original: Primitive, positions: tuple[int, ...]) -> None:
        self._original, self._positions = original, positions
        self._op: Primitive | None = None
        if isinstance(original, Elementwise):
            self._functor = self._reordered(original.functor)

    def serves(self, metas: Operands, dtype: DType, rest: Sequence[Any]) -> bool:
        """Tell whether generated code can do it. A user's functor may need a Python number."""
        if not self._positions:
            return False
        if not isinstance(self._original, Elementwise):
            return self._original.decompose is not None
        operands = [*(meta.dtype for meta in metas), *[dtype] * len(self._positions)]
        return expression.functor(self._functor, operands, rest, operands[0]) is not None

    def op(self, examples: Attrs) -> Primitive:
        """Return the op. Its meta rule takes the moved attributes from `examples`."""
        if self._op is None:
            self._op = self._new_op([examples[n] for n in self._positions])
        return self._op

    def _new_op(self, examples: Sequence[float]) -> Primitive:
        original = self._original
        op = object.__new__(type(original))
        vars(op).update(vars(original))
        names = [original.attribute_names[n] for n in self._positions]
        count, meta_rule = len(original.operand_names), self._reordered(original.meta_rule)
        end = count + len(names)
        op.operand_names = (*original.operand_names, *names)
        op.attribute_names = tuple(name for name in original.attribute_names if name not in names)
        op.meta_rule = lambda *args: meta_rule(*args[:count], *examples, *args[end:])
        op.kernels, op.size_kernel, op.payoff = [], None, None
        if original.decompose:
            op.decompose = self._reordered(original.decompose)
        if isinstance(op, Elementwise) and isinstance(original, Elementwise):
            op.functor = self._functor
            op.kernels = [Kernel(self._reordered(original.on_arrays))]
        return op

    def _reordered(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that takes the moved attributes before the others."""
        count, positions = len(self._original.operand_names), self._positions

        def call(*args: Any) -> Any:
            attrs = list(args[count + len(positions) :])
            for position, value in zip(positions, args[count:], strict=False):
                attrs.insert(position, value)
            return function(*args[:count], *attrs)

        return call


_variant = functools.lru_cache(maxsize=256)(_OpVariant)
