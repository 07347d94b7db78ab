"""The three Fourier transforms from which `fft` and `signal` are made.

`normalization` names the direction that divides by the length, or is "ortho" for both to divide by
its root. The last of `axes` is the one of which a real signal's spectrum keeps only half.
"""

from __future__ import annotations

from piragua._src.core import dtypes, sizes
from piragua._src.core.cores import get_num_threads
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Ints, Tag, Tensor, op
from piragua._src.ops.basic import as_type
from piragua._src.ops.comparison import where
from piragua._src.ops.complex import real
from piragua._src.ops.gather import positions
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.work import MIN_STREAMED

_ADJOINT = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _checked(x: Meta, axes: Ints, normalization: str) -> Size:
    """Return the length of the last of `axes`."""
    if normalization not in _ADJOINT:
        raise ValueError(f"norm must be backward, ortho or forward, not {normalization!r:.40}")
    if not axes or len(set(axes) & set(range(x.rank))) < len(axes):
        raise ValueError(f"needs distinct axes of a tensor with {x.rank}, not {list(axes)}")
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"cannot transform an empty axis of the shape {list(x.shape)}")
    return x.shape[axes[-1]]


def _resized(x: Meta, axis: int, length: Size, dtype: dtypes.DType) -> Meta:
    return Meta((*x.shape[:axis], length, *x.shape[axis + 1 :]), dtype)


def _counts(half: Tensor, axis: int, length: Size, mirrored: float) -> Tensor:
    """Return `mirrored` for the terms of half a spectrum that the other half has too, else 1."""
    term = positions(half.meta.shape[axis], half.ndim - axis - 1)
    ones = as_type(term >= 0, dtypes.real_of(half.dtype))
    return where((term == 0) | (2 * term == length), ones, mirrored)


def mirrored_twice(half: Tensor, axis: int, length: Size) -> Tensor:
    """Return half a spectrum with those terms doubled that also stand for one in the other half."""
    return half * _counts(half, axis, length, 2)


def real_part_of_half(
    half: Tensor, axes: Ints, normalization: str, forward: bool, length: Size
) -> Tensor:
    """Return the real part of the transform of a spectrum whose other half is zero."""
    whole = pad_axis(half, axes[-1], 0, length - half.meta.shape[axes[-1]])
    return real(fft_c2c(whole, axes, normalization, forward))


def _threads(x: Array) -> int:
    """Return how many threads share the transforms of `x`. Each is done by just one."""
    return get_num_threads() if x.size >= MIN_STREAMED else 1


def as_spectrum(x: Tensor) -> Tensor:
    """Return `x` with a complex dtype."""
    return as_type(x, dtypes.complex_of(x.dtype))


@op(accepts=dtypes.COMPLEX, tags=Tag.HOST_KERNEL)
def fft_c2c(x: Meta, axes: Ints, normalization: str, forward: bool) -> Meta:
    """Return the transform of a complex signal."""
    _checked(x, axes, normalization)
    return Meta(x.shape, x.dtype)


@fft_c2c.reference
def _(x: Array, axes: Ints, normalization: str, forward: bool) -> Array:
    from scipy import fft

    return (fft.fftn if forward else fft.ifftn)(x, None, axes, normalization, workers=_threads(x))


@fft_c2c.vjp("x")
def _(grad: Tensor, axes: Ints, normalization: str, forward: bool) -> Tensor:
    return fft_c2c(grad, axes, _ADJOINT[normalization], not forward)


@op(accepts={dtypes.float32, dtypes.float64}, tags=Tag.HOST_KERNEL)
def fft_r2c(x: Meta, axes: Ints, normalization: str, forward: bool) -> Meta:
    """Return the first half of the transform of a real signal."""
    length = _checked(x, axes, normalization)
    return _resized(x, axes[-1], length // 2 + 1, dtypes.complex_of(x.dtype))


@fft_r2c.reference
def _(x: Array, axes: Ints, normalization: str, forward: bool) -> Array:
    from scipy import fft

    return (fft.rfftn if forward else fft.ihfftn)(x, None, axes, normalization, workers=_threads(x))


@fft_r2c.vjp("x")
def _(grad: Tensor, x_meta: Meta, axes: Ints, normalization: str, forward: bool) -> Tensor:
    length = x_meta.shape[axes[-1]]
    halved = grad * _counts(grad, axes[-1], length, 0.5)
    return fft_c2r(halved, axes, _ADJOINT[normalization], not forward, length)


@op(accepts=dtypes.COMPLEX, tags=Tag.HOST_KERNEL)
def fft_c2r(x: Meta, axes: Ints, normalization: str, forward: bool, length: Size) -> Meta:
    """Return the real transform, of `length`, of the Hermitian signal whose first half is `x`."""
    terms = _checked(x, axes, normalization)
    if not (sizes.may_be_at_most(1, length) and sizes.may_equal(terms, length // 2 + 1)):
        raise ValueError(f"cannot make a signal of length {length} from {terms} terms")
    return _resized(x, axes[-1], length, dtypes.real_of(x.dtype))


@fft_c2r.reference
def _(x: Array, axes: Ints, normalization: str, forward: bool, length: int) -> Array:
    from scipy import fft

    lengths = [*(x.shape[axis] for axis in axes[:-1]), length]
    return (fft.hfftn if forward else fft.irfftn)(
        x, lengths, axes, normalization, workers=_threads(x)
    )


@fft_c2r.vjp("x")
def _(grad: Tensor, axes: Ints, normalization: str, forward: bool, length: Size) -> Tensor:
    half = fft_r2c(grad, axes, _ADJOINT[normalization], not forward)
    return mirrored_twice(half, axes[-1], length)
