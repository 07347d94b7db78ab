"""Fourier transforms and frames."""

from __future__ import annotations

from typing import Any

from piragua._src import signal
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Ints, Tensor
from piragua._src.formats.forms import reads, same, writes, writes_as, written
from piragua._src.formats.kinds import I32, I64, Bool, I64s, Text
from piragua._src.formats.rows import legacy
from piragua._src.ops import fourier

same("fft_c2c", fourier.fft_c2c, "x", axes=I64s, normalization=Text, forward=Bool)
same("frame", signal.frame, "x", frame_length=I32, hop_length=I32, axis=I32)
same("overlap_add", signal.overlap_add, "x", hop_length=I32, axis=I32)


@reads("fft_r2c")
def _r2c(x: Tensor, *, axes: I64s, normalization: Text, forward: Bool, onesided: Bool) -> Any:
    if onesided:
        return fourier.fft_r2c(x, axes, normalization, forward)
    return fourier.fft_c2c(fourier.as_spectrum(x), axes, normalization, forward)


writes_as(fourier.fft_r2c, "fft_r2c", onesided=True)


@reads("fft_c2r")
def _c2r(
    x: Tensor, *, axes: I64s, normalization: Text, forward: Bool, last_dim_size: I64 = 0
) -> Any:
    length = last_dim_size or 2 * (x.meta.shape[axes[-1]] - 1)
    return fourier.fft_c2r(x, axes, normalization, forward, length)


@writes(fourier.fft_c2r)
def _(x: Tensor, axes: Ints, normalization: str, forward: bool, length: Size) -> Any:
    if not isinstance(length, int):  # a file can state only a fixed length
        half = fourier.mirrored_twice(x, axes[-1], length)
        return fourier.real_part_of_half(half, axes, normalization, forward, length)
    return written(
        "fft_c2r", x, axes=axes, normalization=normalization, forward=forward, last_dim_size=length
    )


@reads("stft")
def _stft(
    x: Tensor, window: Tensor, *, n_fft: I32, hop_length: I32, normalized: Bool, onesided: Bool
) -> Tensor:
    return signal.stft(x, n_fft, hop_length, n_fft, window, False, "reflect", normalized, onesided)


for _name in ("stft", "fft_c2c", "fft_r2c", "fft_c2r", "frame", "overlap_add"):
    legacy(_name)
