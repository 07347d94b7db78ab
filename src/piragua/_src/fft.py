"""Discrete Fourier transforms along one, two or any number of axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError, reworded
from piragua._src.dispatch import Ints, Sizes, Tensor, public
from piragua._src.dispatch.attributes import as_axes, as_ints, as_size, as_sizes
from piragua._src.ops.basic import as_type, meta_of
from piragua._src.ops.creation import dtype_or, factory, iota
from piragua._src.ops.fourier import as_spectrum, fft_c2c, fft_c2r, fft_r2c
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.rearranging import roll
from piragua._src.ops.shapes import axis_of

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

# Takes a signal, its axes, their lengths or None, the normalization, and whether to go forward.
_Transform = Callable[[Tensor, Ints, "Sizes | None", str, bool], Tensor]
_Function = Callable[..., Tensor]


def _fitted(x: Tensor, axes: Ints, lengths: Sizes | None) -> Tensor:
    """Return `x` cut, or filled with zeros, to `lengths`."""
    for axis, length in zip(axes, lengths or (), strict=False):
        if length != x.meta.shape[axis]:
            x = pad_axis(x, axis, 0, length - x.meta.shape[axis])
    return x


def _whole(x: Tensor, axes: Ints, lengths: Sizes | None, norm: str, forward: bool) -> Tensor:
    return fft_c2c(as_spectrum(_fitted(x, axes, lengths)), axes, norm, forward)


def _to_half(x: Tensor, axes: Ints, lengths: Sizes | None, norm: str, forward: bool) -> Tensor:
    if x.dtype.kind == "c":
        raise DTypeError(f"x must be real, not {x.dtype.label}")
    return fft_r2c(_fitted(x, axes, lengths), axes, norm, forward)


def _from_half(x: Tensor, axes: Ints, lengths: Sizes | None, norm: str, forward: bool) -> Tensor:
    length = lengths[-1] if lengths else 2 * (x.meta.shape[axes[-1]] - 1)
    half = _fitted(x, axes, lengths and (*lengths[:-1], length // 2 + 1))
    return fft_c2r(as_spectrum(half), axes, norm, forward, length)


def _arguments(x: Tensor, s: Any, axes: Any) -> tuple[Tensor, Ints, Sizes | None]:
    meta, lengths = meta_of(x), None if s is None else as_sizes(s)
    if axes is None:
        axes = range(-(meta.rank if lengths is None else len(lengths)), 0)
    axes = tuple(axis_of(x, axis) for axis in as_ints(axes))
    if not axes:
        raise ValueError("there is no axis to transform")
    if lengths is not None and len(lengths) != len(axes):
        raise ValueError(f"got {len(lengths)} lengths for {len(axes)} axes")
    if not all(sizes.may_be_at_most(1, length) for length in lengths or ()):
        raise ValueError(f"a length must be positive, but got {s}")
    dtype = meta.dtype if meta.dtype.kind in "fc" else dtypes.default_float()
    return as_type(x, dtypes.widened(dtype)), axes, lengths


def _family(
    name: str, transform: _Transform, forward: bool, result: str
) -> tuple[_Function, _Function, _Function]:
    """Return the public forms of a transform: along one axis, two, and any number."""

    def along_many(x: Tensor, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
        try:
            return transform(*_arguments(x, s, axes), norm, forward)
        except ValueError as error:
            raise reworded(error, f"{name}: ") from None

    def along_one(x: Tensor, n: Any = None, axis: Any = -1, norm: str = "backward") -> Tensor:
        return along_many(x, None if n is None else [n], [-1 if axis is None else axis], norm)

    def along_two(x: Tensor, s: Any = None, axes: Any = (-2, -1), norm: str = "backward") -> Tensor:
        if any(given is not None and len(as_sizes(given)) != 2 for given in (s, axes)):
            raise ValueError(f"{name}2: s and axes need two entries each, not {s} and {axes}")
        return along_many(x, s, axes, norm)

    def published(function: _Function, suffix: str, where: str, lengths: str) -> _Function:
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"Return {result} along {where}. The signal has the {lengths}."
        return public(function)

    return (
        published(along_one, "", "`axis`", "length `n`"),
        published(along_two, "2", "two `axes`", "lengths `s`"),
        published(along_many, "n", "`axes`", "lengths `s`"),
    )


fft, fft2, fftn = _family("fft", _whole, True, "the Fourier transform")
ifft, ifft2, ifftn = _family("ifft", _whole, False, "the inverse Fourier transform")
rfft, rfft2, rfftn = _family("rfft", _to_half, True, "half the transform of a real signal")
irfft, irfft2, irfftn = _family("irfft", _from_half, False, "the inverse of `rfft`")
hfft, hfft2, hfftn = _family("hfft", _from_half, True, "the transform of a Hermitian signal")
ihfft, ihfft2, ihfftn = _family("ihfft", _to_half, False, "the inverse of `hfft`")


def _frequencies(cycles: Tensor, n: Any, d: float, dtype: Any) -> Tensor:
    if not sizes.may_be_at_most(1, n) or d == 0:
        raise ValueError(f"n must be positive and d cannot be 0, but they are {n} and {d}")
    return as_type(as_type(cycles, dtypes.float64) / n / d, dtype_or(dtype))


@factory()
def fftfreq(n: Any, d: float = 1.0, dtype: Any = None) -> Tensor:
    """Return the frequency of each term of `fft`, for `n` samples that lie `d` apart."""
    n = as_size(n)
    return _frequencies(ifftshift(iota(n) - n // 2), n, d, dtype)


@factory()
def rfftfreq(n: Any, d: float = 1.0, dtype: Any = None) -> Tensor:
    """Return the frequency of each term of `rfft`, for `n` samples that lie `d` apart."""
    n = as_size(n)
    return _frequencies(iota(n // 2 + 1), n, d, dtype)


def _shifted(x: Tensor, axes: Any, direction: int) -> Tensor:
    for axis in as_axes(axes, meta_of(x).rank):
        x = roll(x, direction * (x.meta.shape[axis] // 2), axis)
    return x


@public
def fftshift(x: Tensor, axes: Any = None) -> Tensor:
    """Return a spectrum with the frequency 0 in the middle of `axes`, by default of all."""
    return _shifted(x, axes, 1)


@public
def ifftshift(x: Tensor, axes: Any = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted(x, axes, -1)
