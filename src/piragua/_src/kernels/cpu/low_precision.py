"""Matmuls in low precision, for processors that have a dot product instruction for it.

On the left, int16 holds the bits of a bfloat16, and uint8 an integer plus 128. On both sides, int32
holds two bfloat16s that follow each other in the sum.
"""

from __future__ import annotations

import numpy as np

from piragua._src.codegen.language import Expr, call, current, fma
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import DType, bfloat16, float32, int8, int16, int32, uint8
from piragua._src.core.sizes import ceil_divide
from piragua._src.dispatch import Array
from piragua._src.kernels.expression import Apply, Fill, FusedExpression, Load, Node, Store, functor
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import Address, View

CODED = int16, uint8  # the left operands whose right one is a constant that is converted to match
CODE_OFFSET = 128  # most of the instructions want one operand without a sign
_SIGN_BITS = 0x80808080 - (1 << 32)  # of a word's four bytes

# By the processor's feature, the better first: the intrinsic, and the type of its operands.
_INT8_DOTS = {
    "avx512vnni": ("x86.avx512.vpdpbusd.512", "64 x i8"),
    "avxvnni": ("x86.avx512.vpdpbusd.256", "32 x i8"),
    "i8mm": ("aarch64.neon.usdot.v4i32.v16i8", "16 x i8"),
    "dotprod": ("aarch64.neon.sdot.v4i32.v16i8", "16 x i8"),
}
_BFLOAT16_DOTS = {
    "avx512bf16": ("x86.avx512bf16.dpbf16ps.512", "32 x bfloat"),
    "bf16": ("aarch64.neon.bfdot.v4f32.v8bf16", "8 x bfloat"),
}


def _has_only_signed_dot(target: Target) -> bool:
    """Then `accumulate` takes the offset out of each code, by turning its top bit over."""
    return "dotprod" in target.extras and "i8mm" not in target.extras


def zero_of(dtype: DType) -> int:
    """Return what stands for zero on the left."""
    return CODE_OFFSET if dtype is uint8 else 0


def operand_for(target: Target, left: DType, right: View) -> tuple[View, View | None, DType]:
    """Return the right operand for the instruction, and the accumulators' start and dtype."""
    if left not in CODED:
        return right, None, float32 if left is int32 else left
    if left is int16:
        return right.derived(_bfloat16_bits), None, float32
    codes, scales = (right.codes(), right.scales()) if right.is_widened else (right, None)
    if codes.dtype is not int8 or scales is not None:
        codes = right.derived(_as_int8)
    offset = 0 if _has_only_signed_dot(target) else CODE_OFFSET
    return codes, codes.derived(_column_offsets, offset), int32


def _bfloat16_bits(values: Array) -> Array:
    return values.astype(bfloat16.numpy).view(np.int16)


def _as_int8(values: Array) -> Array:
    return values.astype(np.int8)


def _column_offsets(values: Array, offset: int) -> Array:
    """Return what takes the left operand's offset out of the accumulators again."""
    return -offset * values.sum(tuple(range(values.ndim - 1)), np.int32)


def _as_pairs(values: Array) -> Array:
    padding = [*[(0, 0)] * (values.ndim - 1), (0, values.shape[-1] % 2)]
    return np.ascontiguousarray(np.pad(values.view(np.int16), padding)).view(np.int32)


def _unpair(pairs: Array, values: Array) -> None:
    values[...] = np.ascontiguousarray(pairs).view(values.dtype)[..., : values.shape[-1]]


def accumulate(left: DType, total: Expr, a: Expr, b: Expr) -> Expr:
    """Return `total + a * b`. In low precision, `a` and `b` are words of several steps."""
    if left.kind == "f":
        return fma(a, b, total)
    target, dots = current().target, _INT8_DOTS if left is uint8 else _BFLOAT16_DOTS
    name, element = next(dot for feature, dot in dots.items() if feature in target.extras)
    a = a.repeated(b.lanes)
    if left is uint8 and _has_only_signed_dot(target):
        a ^= _SIGN_BITS
    words = (x.reinterpreted(f"<{element}>") for x in (a, b))
    return Expr(call(f"llvm.{name}", total.type, total, *words), total.dtype, total.lanes)


def paired(schedule: Schedule, view: View) -> View:
    """Return bfloat16s as words, each with two neighbours on the last axis. Zero fills the last."""
    *outer, k_size = view.shape
    count = ceil_divide(k_size, 2)
    if view.is_constant():
        return view.derived(_as_pairs, unpack=_unpair)
    if view.strides[-1] != 1:
        words = View.new(int32, (*outer, count), view.order())
        even, odd = (Load(view.sliced(-1, first, k_size // 2, 2)) for first in (0, 1))
        _join(schedule, even, odd, words.sliced(-1, 0, k_size // 2))
        last = Load(view.sliced(-1, k_size - 1, k_size % 2))
        _join(schedule, last, Fill(0, bfloat16), words.sliced(-1, count - 1, k_size % 2))
        return words
    numbers = k_size, view.base.offset, *view.strides[:-1]
    if view.base.storage.constant or any(number % 2 != 0 for number in numbers):
        source, view = view, View.new(bfloat16, (*outer, 2 * count))
        if k_size % 2 != 0:
            end = view.sliced(-1, 2 * count - 1, 1)
            schedule.elementwise(FusedExpression.writing(end, Fill(0, bfloat16)))
        schedule.copy(source, view.sliced(-1, 0, k_size))
    base = Address(view.base.storage, view.base.offset // 2, int32)
    return View(base, (*outer, count), (*(stride // 2 for stride in view.strides[:-1]), 1))


def _word(low: Expr, high: Expr) -> Expr:
    return (low.view(int32) >> 16) & 0xFFFF | high.view(int32)  # a functor gets them as float32


def _join(schedule: Schedule, low: Node, high: Node, words: View) -> None:
    word = functor(_word, (bfloat16, bfloat16), (), int32)
    assert word is not None
    if words.shape[-1] != 0:
        expression = FusedExpression(
            words.shape, (low, high, Apply(word, (0, 1))), (Store(words, 2),)
        )
        schedule.elementwise(expression.map(lambda view: view.transposed(words.order())))
