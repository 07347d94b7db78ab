"""Random numbers. They come from our generator, so they are not another engine's."""

from __future__ import annotations

import zlib
from typing import Any

from piragua._src.control import branch
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.operands import Setting, scalar
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.tensors import dtype_of
from piragua._src.ops import random
from piragua._src.ops.basic import as_type, full
from piragua._src.ops.comparison import where
from piragua._src.ops.nn.softmax import softmax_op

reads = ONNX.reads


def _key(seed: float | None) -> Tensor:
    return random.key_for(0 if seed is None else 1 + zlib.crc32(repr(float(seed)).encode()))


@reads("RandomNormal")
def _(*, dtype: int, mean: float, scale: float, seed: float | None, shape: list[int]) -> Tensor:
    return random.draw_normal(_key(seed), shape, dtype_of(dtype), mean, scale)


@reads("RandomNormalLike")
def _(x: Tensor, *, dtype: int | None, mean: float, scale: float, seed: float | None) -> Tensor:
    own = dtype_of(dtype) if dtype else x.dtype
    return random.draw_normal(_key(seed), x.meta.shape, own, mean, scale)


@reads("RandomUniform")
def _(*, dtype: int, high: float, low: float, seed: float | None, shape: list[int]) -> Tensor:
    return random.draw_uniform(_key(seed), shape, dtype_of(dtype), low, high)


@reads("RandomUniformLike")
def _(x: Tensor, *, dtype: int | None, high: float, low: float, seed: float | None) -> Tensor:
    own = dtype_of(dtype) if dtype else x.dtype
    return random.draw_uniform(_key(seed), x.meta.shape, own, low, high)


@reads("Bernoulli")
def _(x: Tensor, *, dtype: int | None, seed: float | None) -> Tensor:
    return as_type(random.draw_bernoulli(x, _key(seed)), dtype_of(dtype) if dtype else x.dtype)


@reads("Multinomial")
def _(x: Tensor, *, dtype: int, sample_size: int, seed: float | None) -> Tensor:
    drawn = random.draw_categories(softmax_op(x, 1), _key(seed), sample_size, True)
    return as_type(drawn, dtype_of(dtype))


@reads("Dropout")
def _(x: Tensor, ratio: Setting, training_mode: Setting, *, seed: int | None) -> Any:
    def unchanged() -> list[Tensor]:
        return [x, full(x.meta.shape, True, dtypes.bool_)]

    def thinned() -> list[Tensor]:
        rate = 0.5 if ratio is None else scalar(ratio)
        rate = as_type(rate, x.dtype) if isinstance(rate, Tensor) else rate
        is_kept = random.draw_uniform(_key(seed), x.meta.shape, x.dtype, 0.0, 1.0) >= rate
        return [where(is_kept, x / (1 - rate), 0), is_kept]

    return tuple(branch(training_mode is not None and scalar(training_mode), thinned, unchanged))
