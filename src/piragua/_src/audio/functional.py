"""Windows, the mel scale, and decibels."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.core.dtypes import as_dtype, float64
from piragua._src.core.errors import SettingError
from piragua._src.dispatch import Tensor
from piragua._src.ops.basic import from_array
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.creation import arange, linspace
from piragua._src.ops.nn.normalization import normalize

__all__ = [
    "compute_fbank_matrix",
    "create_dct",
    "fft_frequencies",
    "get_window",
    "hz_to_mel",
    "mel_frequencies",
    "mel_to_hz",
    "power_to_db",
]

_WINDOWS = frozenset(
    """bartlett blackman bohman cosine exponential gaussian general_cosine general_gaussian
    general_hamming hamming hann kaiser nuttall taylor triang tukey""".split()  # noqa: SIM905
)
# Slaney's scale is linear up to a knee, and then takes 27 mels for each factor of 6.4.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


def get_window(
    window: Any, win_length: int, fftbins: bool = True, dtype: Any = "float64"
) -> Tensor:
    """Return a window by its name, or by a tuple of its name and parameters.

    It is periodic with `fftbins`, and otherwise symmetric.
    """
    from scipy.signal import windows

    name, *parameters = window if isinstance(window, tuple) and window else (window,)
    if not (isinstance(name, str) and name in _WINDOWS):
        raise ValueError(f"window must be one of {', '.join(sorted(_WINDOWS))}, not {name!r:.40}")
    try:
        if name == "exponential" and not parameters:
            raise TypeError("it needs a center and a decay")
        values = getattr(windows, name)(win_length, *parameters, sym=not fftbins)
    except TypeError as error:
        raise ValueError(f"wrong parameters for the window {name}: {error}") from None
    return from_array(values.astype(as_dtype(dtype).numpy))


def hz_to_mel(freq: Any, htk: bool = False) -> Any:
    """Return a number or a tensor of frequencies in mels, on Slaney's scale or on HTK's."""
    is_tensor = isinstance(freq, Tensor)
    log: Any = Tensor.log if is_tensor else math.log
    if htk:
        return 2595 / math.log(10) * log(1 + freq / 700)
    ratio = freq / _KNEE_HZ
    if not is_tensor:
        return ratio * _KNEE_MEL if ratio < 1 else _KNEE_MEL + log(ratio) / _LOG_STEP
    return where(ratio < 1, ratio * _KNEE_MEL, _KNEE_MEL + log(maximum(ratio, 1)) / _LOG_STEP)


def mel_to_hz(mel: Any, htk: bool = False) -> Any:
    """Undo `hz_to_mel`."""
    if htk:
        return 700 * (10 ** (mel / 2595) - 1)
    low, high = mel * (_KNEE_HZ / _KNEE_MEL), _KNEE_HZ * math.e ** (_LOG_STEP * (mel - _KNEE_MEL))
    if isinstance(mel, Tensor):
        return where(mel < _KNEE_MEL, low, high)
    return low if mel < _KNEE_MEL else high


def mel_frequencies(
    n_mels: int = 64,
    f_min: float = 0.0,
    f_max: float = 11025.0,
    htk: bool = False,
    dtype: Any = "float32",
) -> Tensor:
    """Return `n_mels` frequencies from `f_min` to `f_max`, evenly spaced in mels."""
    mels = linspace(hz_to_mel(f_min, htk), hz_to_mel(f_max, htk), n_mels, float64)
    return mel_to_hz(mels, htk).astype(dtype)


def fft_frequencies(sr: float, n_fft: int, dtype: Any = "float32") -> Tensor:
    """Return a frequency for each term of a one-sided spectrum, from 0 to half of `sr`."""
    return linspace(0, sr / 2, n_fft // 2 + 1, dtype)


def compute_fbank_matrix(
    sr: float,
    n_fft: int,
    n_mels: int = 64,
    f_min: float = 0.0,
    f_max: float | None = None,
    htk: bool = False,
    norm: str | float | None = "slaney",
    dtype: Any = "float32",
) -> Tensor:
    """Return a triangular filter for each mel band: of area 1 for "slaney", or of p-norm 1."""
    highest = sr / 2 if f_max is None else f_max
    corners = mel_frequencies(n_mels + 2, f_min, highest, htk, float64)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = fft_frequencies(sr, n_fft, float64)
    filters = maximum(minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)), 0)
    if norm == "slaney":
        filters = filters * 2 / (right - left)
    elif isinstance(norm, str):
        raise ValueError(f"norm must be 'slaney', a number or None, not {norm!r:.40}")
    elif norm is not None:
        filters = normalize(filters, norm, -1)
    return filters.astype(dtype)


def power_to_db(
    spect: Tensor, ref_value: float = 1.0, amin: float = 1e-10, top_db: float | None = 80.0
) -> Tensor:
    """Return powers in decibels above `ref_value`, and at most `top_db` below the greatest."""
    if amin <= 0 or ref_value <= 0 or (top_db or 0) < 0:
        raise ValueError("amin and ref_value must be positive, and top_db cannot be negative")
    decibels = 10 * maximum(spect, amin).log10() - 10 * math.log10(max(ref_value, amin))
    return decibels if top_db is None else maximum(decibels, decibels.max() - top_db)


def create_dct(
    n_mfcc: int, n_mels: int, norm: str | None = "ortho", dtype: Any = "float32"
) -> Tensor:
    """Return the `[n_mels, n_mfcc]` matrix of the cosine transform of type II."""
    if norm not in (None, "ortho"):
        raise SettingError(f"norm must be 'ortho' or None, not {norm!r:.40}")
    order = arange(n_mfcc, dtype=float64)
    basis = (math.pi / n_mels * (arange(n_mels, dtype=float64)[:, None] + 0.5) * order).cos()
    return (basis * (2 if norm is None else (minimum(order + 1, 2) / n_mels).sqrt())).astype(dtype)
