"""Short-time Fourier transforms."""

from __future__ import annotations

from piragua._src import fft
from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError, SettingError
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.ops.basic import expand, full, meta_of, transpose
from piragua._src.ops.checks import within
from piragua._src.ops.complex import abs
from piragua._src.ops.gather import positions, scatter_at
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.shapes import matrix_transpose, moveaxis
from piragua._src.ops.slicing import slice_axis
from piragua._src.ops.views import unfold

__all__ = ["frame", "istft", "overlap_add", "stft"]


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise SettingError(message)


@public
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """Cut the last axis into `[frame_length, frames]`, or the first into the reverse of that."""
    _require(axis in (0, -1), f"frame: axis must be 0 or -1, not {axis}")
    _require(frame_length > 0, f"frame: frame_length must be positive, not {frame_length}")
    return moveaxis(unfold(x, axis, frame_length, hop_length), -1, -2 if axis else 1)


@public
def overlap_add(x: Tensor, hop_length: int, axis: int = -1) -> Tensor:
    """Return the sum of frames that start `hop_length` apart. They are laid out as by `frame`."""
    _require(axis in (0, -1), f"overlap_add: axis must be 0 or -1, not {axis}")
    _require(hop_length > 0, f"overlap_add: hop_length must be positive, not {hop_length}")
    _require(meta_of(x).rank > 1, "overlap_add: x must have at least two axes")
    if axis == 0:
        backwards = list(reversed(range(x.ndim)))
        return transpose(overlap_add(transpose(x, backwards), hop_length), backwards[1:])
    *batch, length, frames = x.meta.shape
    zeros = full((*batch, (frames - 1) * hop_length + length), 0, x.dtype)
    places = positions(length, 1) + positions(frames) * hop_length
    return scatter_at(zeros, [places], x, len(batch), "add")


def _window_and_hop(
    n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None, x: Tensor
) -> tuple[Tensor, int]:
    """Return the window in the middle of `n_fft` zeros, and the distance between frames."""
    hop = as_int(n_fft // 4 if hop_length is None else hop_length)
    length = as_int(n_fft if win_length is None else win_length)
    _require(hop > 0, f"hop_length must be positive, not {hop}")
    _require(0 < length <= n_fft, f"win_length must be from 1 to n_fft, {n_fft}, not {length}")
    if window is None:
        window = full((length,), 1, dtypes.real_of(x.dtype))
    shape = meta_of(window, "window").shape
    fits = len(shape) == 1 and sizes.may_equal(shape[0], length)
    _require(fits, f"window must have the shape [{length}], not {list(shape)}")
    before = (n_fft - length) // 2
    return pad_axis(window, 0, before, n_fft - length - before), hop


@public
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Tensor:
    """Return the spectrum of each windowed frame of `x`, as `[batch, frequency, frame]`.

    With `center`, `x` is padded so that the frame `t` has its middle at `t * hop_length`.
    `onesided`, the default for real signals, leaves out the negative frequencies.
    """
    _require(meta_of(x).rank in (1, 2), f"stft: x must have 1 or 2 axes, not {x.ndim}")
    window, hop = _window_and_hop(n_fft, hop_length, win_length, window, x)
    if center:
        is_known = pad_mode in ("constant", "reflect")
        _require(is_known, f"stft: pad_mode must be constant or reflect, not {pad_mode!r}")
        x = pad_axis(x, x.ndim - 1, n_fft // 2, n_fft // 2, pad_mode)
    length = x.meta.shape[-1]
    _require(sizes.may_be_at_most(n_fft, length), f"stft: n_fft exceeds the length, {length}")
    frames = unfold(x, -1, n_fft, hop) * window
    is_real = frames.dtype.kind != "c"
    _require(is_real or not onesided, "stft: a complex signal or window cannot be onesided")
    transform = fft.rfft if (is_real if onesided is None else onesided) else fft.fft
    return matrix_transpose(transform(frames, norm="ortho" if normalized else "backward"))


@public
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Return the signal whose `stft` is nearest to `x`, cut to at most `length` samples."""
    if meta_of(x).dtype.kind != "c":
        raise DTypeError(f"istft: x must be complex, not {x.dtype.label}")
    _require(x.ndim in (2, 3), f"istft: x must have 2 or 3 axes, not {x.ndim}")
    window, hop = _window_and_hop(n_fft, hop_length, win_length, window, x)
    (terms, count), wanted = x.meta.shape[-2:], n_fft // 2 + 1 if onesided else n_fft
    _require(count != 0, "istft: x has no frames")
    _require(sizes.may_equal(terms, wanted), f"istft: x needs {wanted} frequencies, not {terms}")
    _require(not (onesided and return_complex), "istft: a complex signal cannot be onesided")
    _require(return_complex or window.dtype.kind != "c", "istft: the window must be real")
    transform = fft.ifft if return_complex else fft.irfft
    frames = transform(matrix_transpose(x), n_fft, norm="ortho" if normalized else "backward")

    def joined(frames: Tensor) -> Tensor:
        whole, start = overlap_add(matrix_transpose(frames), hop), n_fft // 2 if center else 0
        end = whole.meta.shape[-1] - start if length is None else start + length
        return slice_axis(whole, whole.ndim - 1, start, end)

    coverage = joined(expand(window * window, (count, n_fft)))
    within(abs(coverage), 1e-11, float("inf"), "istft: the sums of overlapping squared windows")
    return joined(frames * window) / coverage
