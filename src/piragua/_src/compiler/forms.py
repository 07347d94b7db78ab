"""Ops that only the compiler's own rewrites make."""

from __future__ import annotations

import math

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Axes, op
from piragua._src.ops.reduction import reduced, reduced_shape, reduction


@op(name="piragua.squeezed", is_view=True)
def squeezed(x: Meta, axes: Axes) -> Meta:
    """Return a reduction's result without the axes that it kept."""
    return Meta(reduced_shape(x.shape, axes, keepdim=False), x.dtype)


@squeezed.reference
def _(x: Array, axes: Axes) -> Array:
    return x.squeeze(axes)


@reduction(name="piragua.peak", accepts=dtypes.FLOATS, combine=scalar.maximum, start=-math.inf)
def peak(x: Meta, axis: Axes, keepdim: bool) -> Meta:
    """Return what `amax` does, but -inf for an empty axis, as softmax needs."""
    return reduced(x, axis, keepdim)


@peak.reference
def _(x: Array, axis: Axes, keepdim: bool) -> Array:
    peaks = x.max(axis, keepdims=True, initial=-np.inf)
    return peaks if keepdim else peaks.squeeze(axis)
