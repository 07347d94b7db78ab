"""Products of narrow numbers, for processors that have a dot product instruction for them.

On the left, int16 holds the bits of a bfloat16, and uint8 an integer plus 128.
"""

from __future__ import annotations

import numpy as np

from piragua._src.codegen.language import Expr, call, fma
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType, float32, int16, int32, uint8
from piragua._src.kernels.views import View

FEATURES = {int16: "avx512bf16", uint8: "avx512vnni"}
CODE_OFFSET = 128  # the instruction wants one operand without a sign


def zero_of(dtype: DType) -> int:
    """Return what stands for zero on the left."""
    return CODE_OFFSET if dtype is uint8 else 0


def operand_for(left: DType, right: View) -> tuple[View, View | None, DType]:
    """Return the right operand as the instruction takes it, and the start and dtype of the sums."""
    if left not in FEATURES:
        return right, None, left
    values = right.array()
    if left is int16:
        return View.of_array(values.astype(dtypes.bfloat16.numpy).view(np.int16)), None, float32
    offsets = -CODE_OFFSET * values.sum(tuple(range(values.ndim - 1)), np.int32)
    return View.of_array(values.astype(np.int8)), View.of_array(offsets), int32


def accumulate(left: DType, total: Expr, a: Expr, b: Expr) -> Expr:
    """Return `total + a * b`. If `left` is narrow, `a` and `b` are words of several steps."""
    if left not in FEATURES:
        return fma(a, b, total)
    name, element = (
        ("avx512bf16.dpbf16ps", "32 x bfloat") if left is int16 else ("avx512.vpdpbusd", "64 x i8")
    )
    words = (x.reinterpreted(f"<{element}>") for x in (a.repeated(b.lanes), b))
    return Expr(call(f"llvm.x86.{name}.512", total.type, total, *words), total.dtype, total.lanes)
