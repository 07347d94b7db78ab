"""What each dtype can hold, and which kind a tensor has."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.dispatch import Tensor, public
from piragua._src.ops.basic import meta_of

__all__ = ["finfo", "iinfo", "is_complex", "is_floating_point", "is_integer", "is_tensor"]


class _Limits:
    def __repr__(self) -> str:
        shown = (f"{k}={v:g}" if type(v) is float else f"{k}={v}" for k, v in vars(self).items())
        return f"paddle.{type(self).__name__}({', '.join(shown)})"


def _float_limits(dtype: dtypes.DType) -> np.finfo[np.floating[Any]]:
    library = importlib.import_module("ml_dtypes") if dtype in dtypes.FOREIGN else np
    return library.finfo(dtype.numpy)


class finfo(_Limits):
    """The limits of a float dtype, or of each part of a complex one."""

    def __init__(self, dtype: Any = None, *, type: Any = None) -> None:
        real = dtypes.real_of(dtypes.as_dtype(dtype or type))
        if real.kind != "f":
            raise DTypeError(f"finfo: needs a float or complex dtype, not {real.label}")
        limits = _float_limits(real)
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.resolution = 10.0 ** -int(limits.precision)
        self.smallest_normal = self.tiny = float(limits.tiny)
        self.bits, self.dtype = 8 * real.itemsize, real.label


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, dtype: Any = None, *, type: Any = None) -> None:
        integer = dtypes.as_dtype(dtype or type)
        if integer.kind not in "iu":
            raise DTypeError(f"iinfo: needs an integer dtype, not {integer.label}")
        limits = np.iinfo(integer.numpy)
        self.min, self.max = limits.min, limits.max
        self.bits, self.dtype = limits.bits, integer.label


@public
def is_tensor(x: Any = None, *, obj: Any = None) -> bool:
    """Tell whether `x` is a tensor, eager or in a Program."""
    return isinstance(x if obj is None else obj, Tensor)


@public
def is_floating_point(x: Tensor) -> bool:
    """Tell whether `x` has a real float dtype."""
    return meta_of(x, "is_floating_point: x").dtype.kind == "f"


@public
def is_complex(x: Tensor) -> bool:
    """Tell whether `x` has a complex dtype."""
    return meta_of(x, "is_complex: x").dtype.kind == "c"


@public
def is_integer(x: Tensor) -> bool:
    """Tell whether `x` has an integer dtype. bool is not one."""
    return meta_of(x, "is_integer: x").dtype.kind in "iu"
