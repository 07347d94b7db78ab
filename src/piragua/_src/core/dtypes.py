"""Element types, and the rules that combine them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from piragua._src.core.errors import DTypeError

BY_LABEL: dict[str, DType] = {}


class DType:
    """The type of a tensor's elements. There is one object for each, so `is` compares them."""

    def __init__(self, label: str, kind: str, itemsize: int, short: str) -> None:
        self.label = label  # "float32"
        self.kind = kind  # as NumPy's: b, u, i, f or c
        self.itemsize = itemsize
        self.short = short  # "f32", in the printed form of a Program
        self.name = label.upper()
        BY_LABEL[label] = self

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype that arrays of this type have."""
        if self not in FOREIGN:
            return np.dtype(self.label)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.label))

    def __repr__(self) -> str:
        return f"paddle.{self.label}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.label,)


bool_ = DType("bool", "b", 1, "b")
uint8 = DType("uint8", "u", 1, "u8")
uint32 = DType("uint32", "u", 4, "u32")  # as in Paddle, these two are for casts and views:
uint64 = DType("uint64", "u", 8, "u64")  # arithmetic refuses them
int8 = DType("int8", "i", 1, "i8")
int16 = DType("int16", "i", 2, "i16")
int32 = DType("int32", "i", 4, "i32")
int64 = DType("int64", "i", 8, "i64")
float8_e4m3fn = DType("float8_e4m3fn", "f", 1, "f8e4m3fn")
float8_e5m2 = DType("float8_e5m2", "f", 1, "f8e5m2")
float16 = DType("float16", "f", 2, "f16")
bfloat16 = DType("bfloat16", "f", 2, "bf16")
float32 = DType("float32", "f", 4, "f32")
float64 = DType("float64", "f", 8, "f64")
complex64 = DType("complex64", "c", 8, "c64")
complex128 = DType("complex128", "c", 16, "c128")

BOOL = frozenset({bool_})
INTEGERS = frozenset({uint8, int8, int16, int32, int64})
LOW_PRECISION = frozenset({float16, bfloat16})
NATIVE_FLOATS = frozenset({float32, float64})  # those that processors compute in
FLOATS = LOW_PRECISION | NATIVE_FLOATS
COMPLEX = frozenset({complex64, complex128})
REALS = INTEGERS | FLOATS
INEXACT = FLOATS | COMPLEX
NUMBERS = REALS | COMPLEX
ALL = frozenset(BY_LABEL.values())
# NumPy lacks these. It cannot be asked, since some packages add such names to it.
FOREIGN = frozenset({bfloat16, float8_e4m3fn, float8_e5m2})

_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_default = float32


def default_float() -> DType:
    """Return the dtype that Python floats and new parameters get."""
    return _default


def set_default_float(dtype: DType) -> None:
    """Choose the dtype that Python floats and new parameters get."""
    global _default
    if dtype not in FLOATS:
        raise DTypeError(f"the default dtype must be a float type, not {dtype.label}")
    _default = dtype


def label_of(dtype: np.dtype[Any]) -> str:
    """Return the name of any NumPy dtype. Its own is "bool8" after a script's `np.bool = bool`."""
    return "bool" if dtype.kind == "b" else dtype.name


def as_dtype(description: Any) -> DType:
    """Return the DType for a DType, a name, a NumPy dtype or a Python type."""
    if isinstance(description, DType):
        return description
    try:
        return _look_up(description)
    except (TypeError, KeyError):
        raise DTypeError(f"{description!r:.60} is not a supported dtype") from None


@functools.lru_cache(maxsize=256)
def _look_up(description: Any) -> DType:
    if description is None:
        raise TypeError  # NumPy reads None as float64
    label = description if description in BY_LABEL else label_of(np.dtype(description))
    return bfloat16 if label == "uint16" else BY_LABEL[label]  # Paddle's spelling of bfloat16


def widened(dtype: DType) -> DType:
    """Return the dtype to compute in: float32 for the narrower floats, else `dtype`."""
    return float32 if dtype.kind == "f" and dtype.itemsize < 4 else dtype


def real_of(dtype: DType) -> DType:
    """Return the dtype of the real part."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """Return the smallest complex dtype that holds `dtype`."""
    return complex128 if dtype in (float64, complex128) else complex64


def join(a: DType, b: DType) -> DType:
    """Return the smallest dtype of the higher category that holds both."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (_CATEGORY[dtype.kind], dtype.itemsize))
    if high.kind == "c":
        return complex128 if low is float64 else high
    if _CATEGORY[low.kind] < _CATEGORY[high.kind] or low.itemsize < high.itemsize:
        return high
    if high.kind == "f":
        return float32  # float16 with bfloat16
    return int16 if high.itemsize == 1 else low if low.kind == "u" else high


def promote(a: DType, b: DType, a_is_0d: bool = False, b_is_0d: bool = False) -> DType:
    """Return the dtype in which two tensors are combined, or refuse the pair as Paddle does."""
    if a_is_0d != b_is_0d and _CATEGORY[a.kind] == _CATEGORY[b.kind]:
        return b if a_is_0d else a
    if a is b or a_is_0d or b_is_0d or a.kind == b.kind == "f" or "c" in (a.kind, b.kind):
        return join(a, b)
    raise DTypeError(f"there is no type promotion between {a.label} and {b.label}: cast one")


def promote_with_number(dtype: DType, number: complex) -> DType:
    """Return the dtype in which a tensor is combined with a Python number."""
    if isinstance(number, complex):
        return complex_of(dtype)
    if isinstance(number, float):
        return dtype if dtype.kind in "fc" else float32
    return int64 if dtype is bool_ and not isinstance(number, bool) else dtype
