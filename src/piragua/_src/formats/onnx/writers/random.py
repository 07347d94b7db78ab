"""Random numbers. They come from the runtime's generator, so a key is never read."""

from __future__ import annotations

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Sizes, Tensor
from piragua._src.formats.onnx.nodes import missing, node, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import counting, generator, random
from piragua._src.ops.basic import as_type, full
from piragua._src.ops.comparison import clip_between
from piragua._src.ops.rounding import floor
from piragua._src.ops.sorting import sorted_order

writes = ONNX.writes


@writes(generator.random_key, counting.random_bits)
def _(*operands: Tensor) -> Tensor:
    return missing("dropout in training, or another use of random bits", wanted())


def _drawn(kind: str, shape: Sizes, dtype: DType, **attrs: float) -> Tensor:
    meta = Meta(shape, dtypes.widened(dtype))
    return as_type(node(kind, full(shape, 0, meta.dtype), out=meta, **attrs), dtype)


@writes(random.draw_uniform)
def _(key: Tensor, shape: Sizes, dtype: DType, low: float, high: float) -> Tensor:
    return _drawn("RandomUniformLike", shape, dtype, low=float(low), high=float(high))


@writes(random.draw_normal)
def _(key: Tensor, shape: Sizes, dtype: DType, mean: float, std: float) -> Tensor:
    return _drawn("RandomNormalLike", shape, dtype, mean=float(mean), scale=float(std))


@writes(random.draw_bernoulli)
def _(x: Tensor, key: Tensor) -> Tensor:
    return as_type(_drawn("RandomUniformLike", x.meta.shape, x.dtype) < x, wanted().dtype)


@writes(random.draw_integers)
def _(key: Tensor, shape: Sizes, dtype: DType, low: int, high: int) -> Tensor:
    steps = floor(_drawn("RandomUniformLike", shape, dtypes.float64) * (high - low))
    return as_type(clip_between(as_type(steps, dtypes.int64) + low, low, high - 1), dtype)


@writes(random.draw_order)
def _(key: Tensor, n: int, dtype: DType) -> Tensor:
    return as_type(sorted_order(_drawn("RandomUniformLike", (n,), dtypes.float64), 0), dtype)
