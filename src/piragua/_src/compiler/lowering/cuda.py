"""The rules for a GPU. Views and fused steps have the CPU's, whose kernels it replaces.

cuBLAS takes no epilogue, so a product ends in memory. What follows it can then join a reduction:
a bias, a residual and a norm are one kernel, and so are attention's scale, mask and softmax.
"""

from __future__ import annotations

import functools
from typing import Any, cast

from piragua._src.compiler.forms import squeezed
from piragua._src.compiler.lowering import images, rules, simple
from piragua._src.compiler.lowering.fusion import Fusion
from piragua._src.compiler.lowering.images import channels_last, images_of, windows_of
from piragua._src.core.dtypes import HALVES, float32, float64
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu.loops import reshaped
from piragua._src.kernels.cuda import products, sampling
from piragua._src.kernels.cuda.grid import GpuSchedule
from piragua._src.kernels.views import View
from piragua._src.ops import basic, slicing
from piragua._src.ops.checks import assuming, provided
from piragua._src.ops.creation import iota
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.gather import gather_slices, scatter_at
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES, convolution_weight_grad
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS, avg_pool_grad, max_pool_grad
from piragua._src.ops.reduction import Reduction

_VIEWS = basic.reshape, squeezed, basic.transpose, basic.expand, slicing.strided_slice
_COPIES = structure.constant, basic.full, iota, slicing.set_slice, slicing.concat, provided
_STEPS = basic.cast, Reduction, basic.sum_to, assuming
rules.share_with_gpu(*_VIEWS, *_COPIES, *_STEPS)
rule = functools.partial(rules.rule, on_gpu=True)


def _schedule(fusion: Fusion) -> GpuSchedule:
    return cast(GpuSchedule, fusion.schedule)


def _start(fusion: Fusion, op: Operation, kernel: Any, *args: Any) -> None:
    """Open a group whose kernel gives channels-last images."""
    fusion.start(op, channels_last(op), functools.partial(kernel, fusion.schedule, *args))


def _has_functor(op: Operation) -> bool:
    """A functor gets halves as float32. An op that must not has a second kernel, as `nextafter`."""
    needs_halves = op.result.meta.dtype in HALVES and len(op.definition.kernels) > 1
    on_cpu = rules.rule_of(op)
    return not needs_halves and on_cpu is not None and bool(on_cpu.applies(op))


rule(Elementwise, when=_has_functor)(simple.apply_functor)


@rule(matmul, when=lambda op: op.result.meta.dtype.kind == "f")
def _matmul(fusion: Fusion, op: Operation) -> View:
    (x, y), shape = map(fusion.view, op.operands), op.result.meta.shape
    batch = shape[: max(x.rank, y.rank, 2) - 2]
    x = x.unsqueezed(0) if x.rank == 1 else x.moved(-1, -2) if op.attrs["transpose_x"] else x
    y = y.unsqueezed(1) if y.rank == 1 else y.moved(-1, -2) if op.attrs["transpose_y"] else y
    return reshaped(fusion.schedule, products.matmul(_schedule(fusion), x, y, batch), shape)


@rule(*CONVOLUTIONS.values(), *TRANSPOSES.values())
def _convolution(fusion: Fusion, op: Operation) -> View | None:
    weight, groups, order = fusion.view(op.operands[1]), op.attrs["groups"], channels_last(op)
    taps = products.Taps(windows_of(op, weight.shape[2:]), op.definition in TRANSPOSES.values())
    weight = weight.split(0, groups, weight.shape[0] // groups).moved(1, -1).moved(1, -1)
    args = images_of(fusion, op), weight if taps.is_transposed else weight.moved(-1, -2), taps
    if weight.shape[-2:] == (1, 1):
        _start(fusion, op, products.depthwise, *args)
        return None
    shape = tuple(op.result.meta.shape[axis] for axis in order)
    result = products.convolution(_schedule(fusion), *args, shape)
    return result.transposed(basic.inverse_permutation(order))


@rule(convolution_weight_grad)
def _weight_gradient(fusion: Fusion, op: Operation) -> View:
    shape = op.attrs["shape"]
    args = images_of(fusion, op), images_of(fusion, op, 1), products.Taps(windows_of(op, shape[2:]))
    grouped = products.weight_gradient(_schedule(fusion), *args, op.attrs["groups"])
    return reshaped(fusion.schedule, grouped.moved(3, 2), shape)


@rule(*POOLS.values(), *ADAPTIVE_POOLS.values())
def _pool(fusion: Fusion, op: Operation) -> None:
    options = images.pooling_of(op, op.attrs["pooling_type"] == "max")
    _start(fusion, op, sampling.pool, images_of(fusion, op), *options)


@rule(avg_pool_grad, max_pool_grad)
def _pool_gradient(fusion: Fusion, op: Operation) -> None:
    operands = [images_of(fusion, op, n) for n in range(len(op.operands))]
    options = images.pooling_of(op, op.definition is max_pool_grad)
    _start(fusion, op, sampling.pool_gradient, operands, *options)


@rule(gather_slices, when=lambda op: op.operands[0].meta.rank)
def _gather(fusion: Fusion, op: Operation) -> None:
    table, index = map(fusion.view, op.operands)
    kernel = functools.partial(sampling.gather, _schedule(fusion), table, op.attrs["axis"], index)
    fusion.start(op, tuple(range(op.result.meta.rank)), kernel)


def _adds_slices(op: Operation) -> bool:
    x, indices, _ = op.operands
    is_float = x.meta.dtype in (float32, float64)
    return is_float and x.meta.rank > 0 and len(indices) == 1 and op.attrs["reduce"] == "add"


@rule(scatter_at, when=_adds_slices)
def _scatter(fusion: Fusion, op: Operation) -> View:
    x, (index,), values = op.operands
    fusion.write(x, result := View.new(x.meta.dtype, x.meta.shape))
    args = op.attrs["axis"], fusion.view(index), fusion.view(values)
    sampling.scatter_add(_schedule(fusion), result, *args)
    return result
