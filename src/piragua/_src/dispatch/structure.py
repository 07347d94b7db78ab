"""The ops that connect a Program to the world outside it. The interpreter gives them meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, as_dtype
from piragua._src.core.meta import Meta
from piragua._src.dispatch.attributes import Ints
from piragua._src.dispatch.opdef import op
from piragua._src.dispatch.tensor import Array
from piragua._src.dispatch.traits import Effect, Tag
from piragua._src.ir.program import Literal


@op(is_interface=True)
def data(name: str, shape: Ints, dtype: DType, lod_level: int = 0) -> Meta:
    """An input of the Program. A negative size is unknown."""
    lengths = tuple(sizes.unknown() if length < 0 else length for length in shape)
    return Meta(lengths, dtype, lod=(None,) * lod_level)


@op(tags=Tag.SIZE_FREE, is_interface=True)
def fetch(x: Meta, name: str) -> tuple[()]:
    """An output of the Program."""
    return ()


@op(name="cf.yield", is_interface=True)
def yield_(values: Sequence[Meta]) -> tuple[()]:
    """The results of a nested block."""
    return ()


@op(name="builtin.parameter")
def parameter(parameter_name: str, shape: Ints, dtype: DType) -> Meta:
    """The value that a tensor in `Program.parameters` has when the run starts."""
    return Meta(shape, dtype)


@op(name="builtin.set_parameter", effects=[Effect.WRITE])
def set_parameter(value: Meta, parameter_name: str) -> tuple[()]:
    """Give a tensor in `Program.parameters` a new value when the run ends."""
    return ()


@op(name="builtin.constant")
def constant(value: Literal) -> Meta:
    """Data that is part of the Program."""
    return Meta(value.shape, as_dtype(value.dtype))


@constant.reference
def _(value: Literal, *, xp: Any) -> Array:
    return xp.array(value.array, order="C")


@constant.on_sizes
def _(value: Literal) -> Array:
    return value.array
