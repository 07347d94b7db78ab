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
    "ZeroPad2D",
    "ZeroPad3D",
]

_SHOWN = "padding mode value data_format name"


class _Pad(Stateless):
    _mode = alias_of("mode")

    def _settle(self: Any) -> None:
        if isinstance(self.padding, numbers.Integral):
            self.padding = [self.padding] * 2 * (len(self.data_format) - 2)


class Pad1D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives sequences borders. `padding` has a pair of widths for each axis, from the last."""

    padding: Any
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCL"
    name: str | None = None


class ConstantPad1D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives sequences borders of `value`."""

    padding: Any
    value: float
    data_format: str = "NCL"
    name: str | None = None
    mode = "constant"


class ZeroPad1D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives sequences borders of zeros."""

    padding: Any
    data_format: str = "NCL"
    name: str | None = None
    mode, value = "constant", 0.0


class ReflectionPad1D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives sequences borders that mirror them."""

    padding: Any
    data_format: str = "NCL"
    name: str | None = None
    mode, value = "reflect", 0.0


class ReplicationPad1D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives sequences borders that repeat their edges."""

    padding: Any
    data_format: str = "NCL"
    name: str | None = None
    mode, value = "replicate", 0.0


class CircularPad1D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives sequences borders that come from the opposite side."""

    padding: Any
    data_format: str = "NCL"
    name: str | None = None
    mode, value = "circular", 0.0


class Pad2D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives images borders. `padding` has a pair of widths for each axis, from the last."""

    padding: Any
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCHW"
    name: str | None = None


class ConstantPad2D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives images borders of `value`."""

    padding: Any
    value: float
    data_format: str = "NCHW"
    name: str | None = None
    mode = "constant"


class ZeroPad2D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives images borders of zeros."""

    padding: Any
    data_format: str = "NCHW"
    name: str | None = None
    mode, value = "constant", 0.0


class ReflectionPad2D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives images borders that mirror them."""

    padding: Any
    data_format: str = "NCHW"
    name: str | None = None
    mode, value = "reflect", 0.0


class ReplicationPad2D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives images borders that repeat their edges."""

    padding: Any
    data_format: str = "NCHW"
    name: str | None = None
    mode, value = "replicate", 0.0


class CircularPad2D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives images borders that come from the opposite side."""

    padding: Any
    data_format: str = "NCHW"
    name: str | None = None
    mode, value = "circular", 0.0


class Pad3D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives volumes borders. `padding` has a pair of widths for each axis, from the last."""

    padding: Any
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCDHW"
    name: str | None = None


class ConstantPad3D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives volumes borders of `value`."""

    padding: Any
    value: float
    data_format: str = "NCDHW"
    name: str | None = None
    mode = "constant"


class ZeroPad3D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives volumes borders of zeros."""

    padding: Any
    data_format: str = "NCDHW"
    name: str | None = None
    mode, value = "constant", 0.0


class ReflectionPad3D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives volumes borders that mirror them."""

    padding: Any
    data_format: str = "NCDHW"
    name: str | None = None
    mode, value = "reflect", 0.0


class ReplicationPad3D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives volumes borders that repeat their edges."""

    padding: Any
    data_format: str = "NCDHW"
    name: str | None = None
    mode, value = "replicate", 0.0


class CircularPad3D(_Pad, calls=pad, shows=_SHOWN, pad="padding"):
    """Gives volumes borders that come from the opposite side."""

    padding: Any
    data_format: str = "NCDHW"
    name: str | None = None
    mode, value = "circular", 0.0


ConstantPad1d = ConstantPad1D
ReflectionPad1d = ReflectionPad1D
ReplicationPad1d = ReplicationPad1D
CircularPad1d = CircularPad1D
ConstantPad2d = ConstantPad2D
ReflectionPad2d = ReflectionPad2D
ReplicationPad2d = ReplicationPad2D
CircularPad2d = CircularPad2D
ConstantPad3d = ConstantPad3D
ReflectionPad3d = ReflectionPad3D
ReplicationPad3d = ReplicationPad3D
CircularPad3d = CircularPad3D
