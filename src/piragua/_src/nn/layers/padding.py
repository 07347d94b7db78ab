"""Padding layers."""

from __future__ import annotations

import numbers
from typing import Any

from piragua._src.nn.layers.stateless import Stateless, alias_of
from piragua._src.ops.nn.padding import pad

__all__ = [
    "CircularPad1D",
    "CircularPad1d",
    "CircularPad2D",
    "CircularPad2d",
    "CircularPad3D",
    "CircularPad3d",
    "ConstantPad1D",
    "ConstantPad1d",
    "ConstantPad2D",
    "ConstantPad2d",
    "ConstantPad3D",
    "ConstantPad3d",
    "Pad1D",
    "Pad2D",
    "Pad3D",
    "ReflectionPad1D",
    "ReflectionPad1d",
    "ReflectionPad2D",
    "ReflectionPad2d",
    "ReflectionPad3D",
    "ReflectionPad3d",
    "ReplicationPad1D",
    "ReplicationPad1d",
    "ReplicationPad2D",
    "ReplicationPad2d",
    "ReplicationPad3D",
    "ReplicationPad3d",
    "ZeroPad1D",
    "ZeroPad1d",
    "ZeroPad2D",
    "ZeroPad2d",
    "ZeroPad3D",
    "ZeroPad3d",
]


class _Padding(Stateless, shows="padding mode value data_format name", pad="padding"):
    _mode = alias_of("mode")

    def _settle(self: Any) -> None:
        if isinstance(self.padding, numbers.Integral):
            self.padding = [self.padding] * 2 * (len(self.data_format) - 2)


class _AnyMode(_Padding, calls=pad):
    padding: Any
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCHW"
    name: str | None = None


class _AnyValue(_Padding, calls=pad):
    padding: Any
    value: float
    data_format: str = "NCHW"
    name: str | None = None


class _Fixed(_Padding, calls=pad):
    padding: Any
    data_format: str = "NCHW"
    name: str | None = None


class Pad1D(_AnyMode, calls=pad):
    """Gives sequences borders. `padding` has a pair of widths for each axis, from the last."""

    data_format: str = "NCL"


class ConstantPad1D(_AnyValue, calls=pad):
    """Gives sequences borders of `value`."""

    data_format: str = "NCL"
    mode = "constant"


class ZeroPad1D(_Fixed, calls=pad):
    """Gives sequences borders of zeros."""

    data_format: str = "NCL"
    mode, value = "constant", 0.0


class ReflectionPad1D(_Fixed, calls=pad):
    """Gives sequences borders that mirror them."""

    data_format: str = "NCL"
    mode, value = "reflect", 0.0


class ReplicationPad1D(_Fixed, calls=pad):
    """Gives sequences borders that repeat their edges."""

    data_format: str = "NCL"
    mode, value = "replicate", 0.0


class CircularPad1D(_Fixed, calls=pad):
    """Gives sequences borders that come from the opposite side."""

    data_format: str = "NCL"
    mode, value = "circular", 0.0


class Pad2D(_AnyMode, calls=pad):
    """Gives images borders. `padding` has a pair of widths for each axis, from the last."""


class ConstantPad2D(_AnyValue, calls=pad):
    """Gives images borders of `value`."""

    mode = "constant"


class ZeroPad2D(_Fixed, calls=pad):
    """Gives images borders of zeros."""

    mode, value = "constant", 0.0


class ReflectionPad2D(_Fixed, calls=pad):
    """Gives images borders that mirror them."""

    mode, value = "reflect", 0.0


class ReplicationPad2D(_Fixed, calls=pad):
    """Gives images borders that repeat their edges."""

    mode, value = "replicate", 0.0


class CircularPad2D(_Fixed, calls=pad):
    """Gives images borders that come from the opposite side."""

    mode, value = "circular", 0.0


class Pad3D(_AnyMode, calls=pad):
    """Gives volumes borders. `padding` has a pair of widths for each axis, from the last."""

    data_format: str = "NCDHW"


class ConstantPad3D(_AnyValue, calls=pad):
    """Gives volumes borders of `value`."""

    data_format: str = "NCDHW"
    mode = "constant"


class ZeroPad3D(_Fixed, calls=pad):
    """Gives volumes borders of zeros."""

    data_format: str = "NCDHW"
    mode, value = "constant", 0.0


class ReflectionPad3D(_Fixed, calls=pad):
    """Gives volumes borders that mirror them."""

    data_format: str = "NCDHW"
    mode, value = "reflect", 0.0


class ReplicationPad3D(_Fixed, calls=pad):
    """Gives volumes borders that repeat their edges."""

    data_format: str = "NCDHW"
    mode, value = "replicate", 0.0


class CircularPad3D(_Fixed, calls=pad):
    """Gives volumes borders that come from the opposite side."""

    data_format: str = "NCDHW"
    mode, value = "circular", 0.0


ConstantPad1d = ConstantPad1D
ConstantPad2d = ConstantPad2D
ConstantPad3d = ConstantPad3D
ReflectionPad1d = ReflectionPad1D
ReflectionPad2d = ReflectionPad2D
ReflectionPad3d = ReflectionPad3D
ReplicationPad1d = ReplicationPad1D
ReplicationPad2d = ReplicationPad2D
ReplicationPad3d = ReplicationPad3D
CircularPad1d = CircularPad1D
CircularPad2d = CircularPad2D
CircularPad3d = CircularPad3D
ZeroPad1d = ZeroPad1D
ZeroPad2d = ZeroPad2D
ZeroPad3d = ZeroPad3D
