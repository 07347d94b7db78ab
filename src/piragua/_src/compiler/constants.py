"""Patterns that compute now what does not depend on a run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.meta import Layout
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Array, OpDef, Tensor, devices, opdef_of, structure, wrap
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Operation, Value, flatten_operands, map_operands
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.kernels.constants import (
    MIN_GROUP,
    MIN_LARGE,
    Constant,
    StoredWeight,
    Widened,
    derive,
    per_code,
    without_repeats,
)
from piragua._src.ops.arithmetic import divide, multiply
from piragua._src.ops.basic import (
    assign,
    cast,
    expand,
    full,
    full_int_array,
    number_as,
    reshape,
    transpose,
)
from piragua._src.ops.counting import flat_indices
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import ALL_CONVOLUTIONS
from piragua._src.ops.slicing import strided_slice

_MAX_GROWTH = 1 << 16  # elements; a larger constant is better made by each run
_MAX_CHAIN = 8  # operations between a weight in low precision and its use
_LEAVES = (structure.constant, structure.data, structure.parameter, full, flat_indices)
_LOW_PRECISION = (dtypes.int8, dtypes.uint8, *dtypes.LOW_PRECISION)
_PLAIN = (int, float, complex, str, type(None), dtypes.DType)  # whose `repr` tells all of them


def is_ours(op: Operation) -> bool:
    """Tell whether the compiler may replace an operation: not if a user gave it a kernel."""
    return not any(kernel.is_from_user for kernel in opdef_of(op).kernels)


def is_constant(value: Value) -> bool:
    """Tell whether `value` is data in the Program, or a known number in a known shape."""
    op = value.producer
    return op is not None and op.definition in (structure.constant, full) and not op.symbols


def tensor_of(value: Value) -> Tensor:
    """Return the data of a constant, without a copy."""
    assert value.producer is not None
    attrs = value.producer.attrs
    return (
        full(*attrs.values()) if value.producer.definition is full else wrap(attrs["value"].array)
    )


def number_of(value: Value) -> float | None:
    """Return the number that all elements of a value are known to be."""
    op = value.producer
    if op is not None and op.definition is full and not sizes.symbols_in(op.attrs["value"]):
        return float(number_as(op.attrs["value"], value.meta.dtype))
    if is_constant(value) and value.meta.numel == 1:
        return float(tensor_of(value)._array.item())
    if op is None or op.definition not in (assign, cast, expand, reshape):
        return None
    number = number_of(op.operands[0])
    return None if number is None else float(number_as(number, value.meta.dtype))


def constant_of(value: Value) -> Constant:
    """Return the data of a constant as a member of a store."""
    assert value.producer is not None
    data = value.producer.attrs["value"]
    return data if isinstance(data, Constant) else Constant.of(tensor_of(value)._array)


def frozen(parameter: Tensor) -> Constant:
    """Return the present value of a parameter. A model's weight stays in the model's store."""
    if isinstance(parameter, StoredWeight):
        return parameter.constant
    return Constant.of(gpu.to_host(parameter._array))


@pattern()
def fold_constants(op: Operation, build: Builder) -> Sequence[Value] | None:
    """An operation on constants is a constant, unless it would widen a weight for good."""
    operands = flatten_operands(op.operands)
    if op.definition in _LEAVES or op.blocks or op.symbols or op.definition.effects:
        return None
    if not op.results or not all(map(is_constant, operands)):
        return None
    metas = [result.meta for result in op.results]
    if any(m.layout is not Layout.DENSE or m.lod or not sizes.is_known(m.shape) for m in metas):
        return None
    held = sum(x.meta.numel for x in operands if x.producer.definition is structure.constant)
    if max(value.meta.numel for value in (*operands, *op.results)) > held + _MAX_GROWTH:
        return None
    if any(map(_is_low_precision, operands)) and any(map(_is_wide, op.results)):
        return None
    try:
        results = _folded(op, [constant_of(x) for x in operands])
    except (TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError):
        return None  # a run that gets there reports it
    return [build(structure.constant, result) for result in results]


def _folded(op: Operation, operands: Sequence[Constant]) -> list[Constant]:
    """Return the results of `op` on other operands, which are given as a flat list."""
    function, attrs = _on_arrays(op), tuple(op.attrs.values())
    if not all(isinstance(leaf, _PLAIN) for leaf in leaves(attrs)):
        return [Constant.of(array) for array in function(*(x.array for x in operands))]
    how = op.definition.name, attrs, _positions(op)
    return derive(how, operands, function, len(op.results), may_defer=True)


def _positions(op: Operation) -> tuple[object, ...]:
    """Return the operands, with each Value's position in their flat list in its place."""
    counter = iter(range(len(flatten_operands(op.operands))))
    return map_operands(lambda _: next(counter), op.operands)


def _on_arrays(op: Operation) -> Callable[..., list[Array]]:
    """Return what `op` does, as a function that does not keep the Program alive."""
    return functools.partial(_replayed, opdef_of(op), _positions(op), tuple(op.attrs.values()))


def _replayed(
    definition: OpDef[Any], positions: Sequence[object], attrs: tuple[object, ...], *arrays: Array
) -> list[Array]:
    operands = map_operands(lambda position: wrap(arrays[position]), positions)
    with using(tracer=None, grad_enabled=False, amp=None, tuned=False), devices.using(None):
        return [result._array for result in definition.replay(operands, attrs, ())]


def fold_all_but(definition: object) -> Pattern:
    """Return `fold_constants`, for all ops but one. That one gets its weights as constants."""

    @pattern()
    def fold_others(op: Operation, build: Builder) -> Value | Sequence[Value] | None:
        if op.definition is definition:
            return _with_widened_operand(op, 0, build)
        return fold_constants.rewrite(op, build)

    return fold_others


def inverse_of(divisors: Constant) -> Constant | None:
    """Return `1 / divisors`, unless an element overflows or underflows."""
    with _in_range():
        return derive("inverse", [divisors], lambda x: [np.asarray(np.reciprocal(x))])[0]
    return None


def scaled_by(weight: Constant, factors: Constant, shape: sizes.Shape) -> Constant | None:
    """Return `weight` times `factors` in `shape`, unless an element overflows or underflows."""
    lengths = as_ints(shape)
    if isinstance(weight, Widened):
        return _rescaled(weight, np.multiply, factors.array.reshape(lengths))

    def scale(x: Array, y: Array) -> list[Array]:
        return [np.asarray(x * y.reshape(lengths))]

    with _in_range():
        return derive(("scale", lengths), [weight, factors], scale, may_defer=True)[0]
    return None


@contextlib.contextmanager
def _in_range() -> Iterator[None]:
    """Leave the block as soon as a float overflows or underflows."""
    with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
        yield


# A weight keeps the type that it is stored in. Matmuls and convolutions widen it as they run,
# lookups widen only what they find, and other ops widen it in each run.


def _is_low_precision(value: Value) -> bool:
    """Tell whether it is a large constant that is held in 8-bit integers or 16-bit floats."""
    op = value.producer
    if op is None or op.definition is not structure.constant or value.meta.numel < MIN_LARGE:
        return False
    return value.meta.dtype in _LOW_PRECISION or isinstance(op.attrs["value"], Widened)


def _is_wide(value: Value) -> bool:
    return value.meta.dtype.itemsize >= 4 and value.meta.numel >= MIN_LARGE


def _widening_chain(value: Value) -> list[Operation] | None:
    """Return the operations, in order, that make `value` of a weight in low precision alone."""
    chain: list[Operation] = []
    while len(chain) <= _MAX_CHAIN:
        if _is_low_precision(value):
            return chain
        op = value.producer
        if op is None or op.blocks or op.symbols or not isinstance(op.definition, OpDef):
            return None
        operands = flatten_operands(op.operands)
        others = [x for x in operands if _is_low_precision(x) or not is_constant(x)]
        if len(others) == 2 and op.definition is multiply:
            others = [x for x in others if not _is_narrow_factor(x, op.result)]
        if len(others) != 1 or not is_ours(op):
            return None
        chain.insert(0, op)
        (value,) = others
    return None


def _is_narrow_factor(value: Value, product: Value) -> bool:
    """Tell whether it holds the scales of blocks, which are stored in low precision too."""
    is_few = sizes.is_known(product.meta.shape) and value.meta.numel != product.meta.numel
    return is_few and value.meta.dtype is dtypes.float32 and bool(_widening_chain(value))


def _factors(value: Value) -> Array | None:
    if is_constant(value):
        return tensor_of(value)._array
    widened = _as_widened(value)
    return None if widened is None else widened.array


def _as_widened(value: Value) -> Widened | None:
    """Return `value` as codes and scales, if it is that and not yet a constant."""
    chain = _widening_chain(value)
    if not chain or value.meta.dtype is not dtypes.float32:
        return None
    source = next(filter(_is_low_precision, flatten_operands(chain[0].operands)))
    weight: Constant | None = constant_of(source)
    for op in chain:
        weight = None if weight is None else _after(op, source, weight)
        source = op.results[0]
    return weight if isinstance(weight, Widened) else None


def _after(op: Operation, source: Value, weight: Constant) -> Widened | None:
    """Return the result of `op`, whose operand `source` is `weight`."""
    if not isinstance(weight, Widened):
        is_widening = op.definition is cast and op.result.meta.dtype is dtypes.float32
        return Widened(weight) if is_widening else None
    if op.definition in (transpose, reshape, strided_slice):
        (codes,) = _folded(op, [weight.codes])
        if weight.scales is None:
            return Widened(codes)
        each = np.broadcast_to(per_code(weight.scales, weight.shape), weight.shape)
        (scales,) = _on_arrays(op)(each)
        return _with_scales(codes, scales)
    if op.definition not in (multiply, divide) or op.result.meta != source.meta:
        return None
    first, second = op.operands
    factors = _factors(second if first is source else first)
    if factors is None or (op.definition is divide and first is not source):
        return None
    return _rescaled(weight, np.multiply if op.definition is multiply else np.divide, factors)


def _rescaled(weight: Widened, operation: np.ufunc, factors: Array) -> Widened | None:
    ones = np.ones((1,) * len(weight.shape), np.float32)
    with _in_range():
        earlier = ones if weight.scales is None else per_code(weight.scales, weight.shape)
        scales = operation(earlier, factors)
        operation(weight.array, factors)  # only to see that each value stays in range
        return _with_scales(weight.codes, scales)
    return None


def _with_scales(codes: Constant, scales: Array) -> Widened | None:
    scales = without_repeats(scales)
    is_vector = sum(length != 1 for length in scales.shape) <= 1
    is_small = is_vector or scales.size * MIN_GROUP <= codes.size
    return Widened(codes, scales) if is_small and np.isfinite(scales).all() else None


def _with_widened_operand(op: Operation, position: int, build: Builder) -> Value | None:
    weight = _as_widened(op.operands[position])
    if weight is None:
        return None
    operands = list(op.operands)
    operands[position] = build(structure.constant, weight)
    return build(opdef_of(op), *operands, *op.attrs.values())


@pattern(matmul, *ALL_CONVOLUTIONS)
def widen_in_kernel(op: Operation, build: Builder) -> Value | None:
    """A weight that is only converted and scaled is a constant, which is held as it is stored."""
    return _with_widened_operand(op, 1, build)


@pattern(gather_slices)
def gather_before_widening(op: Operation, build: Builder) -> Value | None:
    """Only the rows that are looked up in a table of low precision are converted and scaled."""
    (table, index), axis = op.operands, op.attrs["axis"]
    chain = _widening_chain(table)
    if not chain or op.result.meta.lod:
        return None
    last = chain[-1]
    if last.definition is not cast and not isinstance(last.definition, Elementwise):
        return None

    def gathered(x: Tensor, index: Tensor) -> Tensor:
        shape = (1,) * (table.meta.rank - x.ndim) + x.meta.shape
        if shape[axis] == table.meta.shape[axis]:
            return gather_slices(reshape(x, shape), index, axis)
        return reshape(x, shape[:axis] + (1,) * index.ndim + shape[axis + 1 :])

    operands = [build(gathered, x, index) for x in last.operands]
    return build(opdef_of(last), *operands, *last.attrs.values())


@pattern()
def compute_from_sizes(op: Operation, build: Builder) -> Value | None:
    """Shape arithmetic needs none of the tensors that it was written with."""
    if len(op.results) != 1 or not flatten_operands(op.operands) or op.has_effects():
        return None
    result = op.result
    if result.content is None or result.symbols or result.meta.lod:
        return None
    if not all(symbol.is_length for symbol in sizes.symbols_in(result.content)):
        return None  # reading data as sizes would interrupt a plan
    if len(set(result.content)) == 1:
        return build(full, result.meta.shape, result.content[0], result.meta.dtype)
    if op.definition is reshape and op.operands[0].producer.definition is full_int_array:
        return None
    flat = build(full_int_array, result.content, result.meta.dtype)
    return flat if result.meta.rank == 1 else build(reshape, flat, result.meta.shape)


PATTERNS = [fold_constants, compute_from_sizes, widen_in_kernel, gather_before_widening]
