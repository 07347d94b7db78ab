"""Matmuls with a small result and a long K, as the gradient of a narrow layer's weight is.

They have too few tiles for the threads. So K is cut into stretches, whose products are added up.
"""

from __future__ import annotations

import operator

from piragua._src.core import sizes
from piragua._src.core.dtypes import NATIVE_FLOATS
from piragua._src.kernels.cpu import gemm
from piragua._src.kernels.expression import FusedExpression, Load, Reduce, binary
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View, estimate, has_magnitude

_MAX_SIDE = 64
_STRETCH, _MIN_STRETCHES, _MAX_STRETCHES = 1024, 8, 64


def suits(left: View, right: View) -> bool:
    """Tell whether a product is of this kind. A constant is better packed whole."""
    if (left.rank, right.rank) != (2, 2) or left.is_constant() or right.is_constant():
        return False
    if left.dtype is not right.dtype or left.dtype not in NATIVE_FLOATS:
        return False
    if not all(map(has_magnitude, (*left.shape, *right.shape))):
        return False
    is_small = max(estimate(left.shape[0]), estimate(right.shape[1])) <= _MAX_SIDE
    return is_small and estimate(left.shape[1]) >= _MIN_STRETCHES * _STRETCH


def matmul(schedule: Schedule, left: View, right: View, epilogue: FusedExpression) -> None:
    """Do what `gemm.matmul` does, for operands that this `suits`."""
    k_size = left.shape[1]
    sizes.require_equal(k_size, right.shape[0])
    count = min(estimate(k_size) // _STRETCH, _MAX_STRETCHES)
    length = (k_size - 1) // count  # which leaves a few terms for one more product
    if not sizes.may_be_at_most(1, length):
        raise NotImplementedError("a sum is far shorter than it was foreseen to be")
    whole = count * length
    products = View.new(left.dtype, (count + 1, left.shape[0], right.shape[1]))
    gemm.matmul(
        schedule,
        left.sliced(1, 0, whole).split(1, count, length).moved(1, 0),
        right.sliced(0, 0, whole).split(0, count, length),
        FusedExpression.writing(products.sliced(0, 0, count)),
    )
    rest = left.sliced(1, whole, k_size - whole), right.sliced(0, whole, k_size - whole)
    gemm.matmul(schedule, *rest, FusedExpression.writing(products.part(count)))
    terms = FusedExpression(products.shape, (Load(products),), ())
    total = Reduce(binary(operator.add, left.dtype), (0,), 0)
    (finish,) = schedule.reduce_columns(terms, [total], [0])
    finish(epilogue.map(lambda view: view.unsqueezed(0)))
