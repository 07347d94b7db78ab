"""Quantizes the weights of a Program's matmuls, and leaves its activations as they are.

Each such weight becomes integer codes and the scales of their groups, with the plain ops that make
floats of them. So Paddle runs the result too, and a predictor never computes those floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.compiler.rewriting import rewrite
from piragua._src.core.dtypes import LOW_PRECISION, bfloat16, float32
from piragua._src.dispatch import Array, Tensor, opdef_of, structure, wrap
from piragua._src.ir.program import Operation, Program, Value, map_operands
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.kernels.constants import MIN_LARGE
from piragua._src.ops.basic import as_type, assign, cast, detach, reshape, transpose, widened
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.logic import bitwise_left_shift, bitwise_right_shift
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.linear import linear_op
from piragua._src.ops.slicing import concat

GROUP = 32  # weights that share a scale, where that divides their number
_SEARCH_ELEMENTS = 1 << 17  # that many stay in the cache while their scales are tried
# The codes that a group's largest weight is tried at. Beyond -8, it is clipped to spare the others.
_PEAK_CODES = {8: (-127.0,), 4: (-7.0, -7.33, -7.67, -8.0, -8.33, -8.67)}
_MAX_FACTOR = 64
_REARRANGING = assign, detach, reshape, transpose


class Quantized(NamedTuple):
    """A matrix as codes and scales."""

    codes: Tensor  # in int8; with `is_paired`, the two halves of the first axis share the bytes
    scales: Tensor  # they broadcast to the codes, whose axis of the sum may be cut into groups
    shape: tuple[int, ...]
    axis: int  # that of the sum
    is_paired: bool
    factors: Tensor | None = None  # taken out of each term of the sum; the inputs get them

    def values(self) -> Tensor:
        """Return the matrix in float32, without its `factors`."""
        codes = self.codes
        if self.is_paired:
            low = bitwise_right_shift(bitwise_left_shift(codes, 4), 4)
            codes = concat([low, bitwise_right_shift(codes, 4)], 0)
        if self.scales.ndim == 2:
            return cast(codes, float32) * cast(self.scales, float32)
        lengths = list(self.scales.meta.shape)
        lengths[self.axis + 1] = self.shape[self.axis] // lengths[self.axis]
        grouped = reshape(codes, tuple(lengths))
        return reshape(cast(grouped, float32) * cast(self.scales, float32), self.shape)


class WeightQuantizer:
    """Rewrites the Programs of one model. Each weight is quantized once for all of them."""

    def __init__(self, bits: int) -> None:
        self._bits = bits
        self.weights: dict[str, Quantized] = {}

    def __call__(self, program: Program) -> Program:
        """Rewrite `program` in place, and return it."""
        writes = (op for op in program.block.walk() if op.definition is structure.set_parameter)
        written = {op.attrs["parameter_name"] for op in writes}
        # The float32 values of weights, maybe rearranged. A cast stands between each and its
        # users, until `pass_on` and `multiply` have rewritten them.
        restored: dict[Value, Quantized] = {}

        def behind_cast(value: Value) -> Value | None:
            maker = value.producer
            if maker is None or maker.definition is not cast:
                return None
            return maker.operands[0] if maker.operands[0] in restored else None

        @pattern(structure.parameter)
        def quantize_weight(op: Operation, build: Builder) -> Value | None:
            name = op.attrs["parameter_name"]
            use = None if name in written else _use_of(op.result)
            if use is None or not self._quantize(name, program.parameters[name], use):
                return None
            del program.parameters[name]
            values = build(self.weights[name].values)
            restored[values] = self.weights[name]
            return build(cast, values, op.result.meta.dtype)

        @pattern(*_REARRANGING, cast)
        def pass_on(op: Operation, build: Builder) -> Value | None:
            if (source := behind_cast(op.operands[0])) is None:
                return None
            values = build(transpose, source, op.attrs["perm"]) if "perm" in op.attrs else source
            restored[values] = restored[source]
            return build(cast, values, op.result.meta.dtype)

        @pattern(matmul, linear_op)
        def multiply(op: Operation, build: Builder) -> Value | None:
            """In a model of 16-bit floats, only the result is rounded."""
            if (values := behind_cast(op.operands[1])) is None:
                return None
            factors = restored[values].factors

            def product(x: Tensor, values: Tensor, *bias: Tensor | None) -> Tensor:
                rows = widened(x)
                if factors is not None:
                    is_turned = op.attrs.get("transpose_x") and x.ndim > 1
                    rows = rows * (reshape(factors, (-1, 1)) if is_turned else factors)
                terms = map_operands(widened, bias)
                return as_type(opdef_of(op)(rows, values, *terms, *op.attrs.values()), x.dtype)

            return build(product, op.operands[0], values, *op.operands[2:])

        rewrite(program, [quantize_weight, pass_on, multiply])
        return program

    def _quantize(self, name: str, weight: Tensor, use: _Use) -> bool:
        """Tell whether the weight has codes now. One that is not finite gets none."""
        if name in self.weights:
            return True
        matrix = np.asarray(weight._array, np.float32)
        if not np.abs(matrix).max() < 2.0**100:
            return False
        length = matrix.shape[use.axis]
        if use.is_looked_up:  # lookups want whole rows, and no sum averages their errors away
            found = quantized(matrix, use.axis, 8, length)
        elif self._bits == 8:
            found = quantized(matrix, use.axis, 8, _group_in(length))
        else:
            factors = _input_factors(matrix, use.axis)
            found = quantized(matrix / factors, use.axis, self._bits, _group_in(length))
            found = found._replace(factors=wrap(factors.ravel()))
        for part in ("codes", "scales", "factors"):
            if (tensor := getattr(found, part)) is not None:
                tensor._name = f"{name}.{part}"
        self.weights[name] = found
        return True


class _Use(NamedTuple):
    axis: int  # that matmuls sum over
    is_looked_up: bool


def _use_of(weight: Value) -> _Use | None:
    """Return how matmuls use a large matrix of floats, unless others do more than look it up."""
    meta = weight.meta
    if meta.rank != 2 or meta.lod or meta.dtype not in (float32, *LOW_PRECISION):
        return None
    roles = _roles(weight, (0, 1)) if meta.numel >= MIN_LARGE else set()
    axes = roles & {0, 1}
    if len(axes) != 1 or "other" in roles:
        return None
    return _Use(0 if 0 in axes else 1, "table" in roles)


def _roles(value: Value, axes: Sequence[int]) -> set[int | str]:
    """Return the axes that matmuls sum over, and other uses. `value` has the weight's `axes`."""
    found: set[int | str] = set()
    for op in value.users:
        if op.definition is transpose:
            found |= _roles(op.result, [axes[axis] for axis in op.attrs["perm"]])
        elif _keeps_values(op):
            found |= _roles(op.result, axes)
        elif op.definition in (matmul, linear_op) and op.operands[0] is not value is op.operands[1]:
            found.add(axes[op.attrs.get("transpose_y", False)])
        else:
            found.add("table" if op.definition is gather_slices else "other")
    return found


def _keeps_values(op: Operation) -> bool:
    if op.definition is cast:
        return op.result.meta.dtype is float32
    return op.definition in _REARRANGING and op.result.meta == op.operands[0].meta


def _group_in(length: int) -> int:
    """Return the size of groups that fill `length`, if possible a multiple of eight."""
    sizes = [n for n in (*range(GROUP, 4 * GROUP + 1), *range(GROUP, 7, -1)) if length % n == 0]
    return min(sizes, key=lambda n: n % 8 != 0, default=length)


def _input_factors(matrix: Array, axis: int) -> Array:
    """Return how large the weights of each input are beside the others', in the matrix's axes.

    A few inputs with large weights would otherwise set the scales of their groups. Taking these
    factors out lowers a language model's divergence from the exact one by a third.
    """
    relative = matrix / (np.abs(matrix).max() or 1)
    sizes = np.sqrt(np.square(relative).mean(1 - axis, keepdims=True))
    return np.clip(sizes / (sizes.mean() or 1), 1 / _MAX_FACTOR, _MAX_FACTOR)


def quantized(matrix: Array, axis: int, bits: int, group: int) -> Quantized:
    """Return a matrix with one scale for each `group` of neighbours along `axis`."""
    groups = np.moveaxis(matrix, axis, 0).reshape(-1, group, matrix.shape[1 - axis])
    codes: Array = np.empty(groups.shape, np.int8)
    scales: Array = np.empty((len(groups), 1, groups.shape[-1]), bfloat16.numpy)
    step = max(_SEARCH_ELEMENTS // group, 1)
    for number, block in enumerate(groups):
        for first in range(0, block.shape[1], step):
            place = number, slice(None), slice(first, first + step)
            codes[place], scales[place] = _nearest(np.ascontiguousarray(groups[place]), bits)
    codes = np.moveaxis(codes.reshape(-1, groups.shape[-1]), 0, axis)
    scales = np.moveaxis(scales, -1, 0) if axis == 1 else scales
    scales = scales.squeeze(axis) if len(groups) == 1 else scales
    is_paired = bits == 4 and len(codes) % 2 == 0
    if is_paired:
        low, high = np.split(codes, 2)
        codes = low & 15 | high << 4
    codes, scales = np.ascontiguousarray(codes), np.ascontiguousarray(scales)
    return Quantized(wrap(codes), wrap(scales), matrix.shape, axis, is_paired)


def _nearest(groups: Array, bits: int) -> tuple[Array, Array]:
    """Return the codes and the scale of each column, of those tried the least in squared error.

    A scale may be negative, so that the largest weight is on the side with one more code.
    """
    top = 1 << bits - 1
    highest, lowest = groups.max(0), groups.min(0)
    peaks = np.where(highest > -lowest, highest, lowest)
    relative = groups / np.where(peaks == 0, 1, peaks)
    best_fits, best_ratios = np.zeros_like(peaks), np.zeros_like(peaks)
    for peak_code in _PEAK_CODES[bits]:
        codes = np.rint(relative * peak_code).clip(-top, top - 1)
        overlaps = np.einsum("kn,kn->n", codes, relative)
        ratios = overlaps / np.maximum(np.einsum("kn,kn->n", codes, codes), 1)  # least squares
        fits = overlaps * ratios
        best_ratios = np.where(fits > best_fits, ratios, best_ratios)
        best_fits = np.maximum(fits, best_fits)
    scales = (best_ratios * peaks).astype(bfloat16.numpy)
    steps = scales.astype(np.float32)
    return np.rint(groups / np.where(steps == 0, 1, steps)).clip(-top, top - 1), scales
