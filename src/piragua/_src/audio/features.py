"""Layers that turn waveforms of `[batch, time]` into features of `[batch, band, frame]`."""

from __future__ import annotations

from typing import Any

from piragua._src.audio.functional import compute_fbank_matrix, create_dct, get_window, power_to_db
from piragua._src.core.errors import SettingError
from piragua._src.dispatch import Tensor
from piragua._src.nn.layer import Layer
from piragua._src.signal import stft

__all__ = ["MFCC", "LogMelSpectrogram", "MelSpectrogram", "Spectrogram"]


class Spectrogram(Layer):
    """The magnitude of `stft`, raised to `power`."""

    def __init__(
        self,
        n_fft: int = 512,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 1.0,
        center: bool = True,
        pad_mode: str = "reflect",
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        if power <= 0:
            raise SettingError(f"power must be positive, not {power}")
        self.power = power
        self._framing, self._padding = (n_fft, hop_length, win_length), (center, pad_mode)
        self.register_buffer("fft_window", get_window(window, win_length or n_fft, True, dtype))

    def forward(self, x: Tensor) -> Tensor:
        """Return the spectrogram of `x`."""
        return stft(x, *self._framing, self.fft_window, *self._padding).abs() ** self.power


class MelSpectrogram(Layer):
    """A `Spectrogram` summed in mel bands."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 2048,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        self.n_mels, self.f_min, self.f_max, self.htk, self.norm = n_mels, f_min, f_max, htk, norm
        self._spectrogram = Spectrogram(
            n_fft, hop_length, win_length, window, power, center, pad_mode, dtype
        )
        highest = sr // 2 if f_max is None else f_max
        filters = compute_fbank_matrix(sr, n_fft, n_mels, f_min, highest, htk, norm, dtype)
        self.register_buffer("fbank_matrix", filters)

    def forward(self, x: Tensor) -> Tensor:
        """Return the power of `x` in each band."""
        return self.fbank_matrix @ self._spectrogram(x)


class LogMelSpectrogram(Layer):
    """A `MelSpectrogram` in decibels."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        self.ref_value, self.amin, self.top_db = ref_value, amin, top_db
        spectrum = n_fft, hop_length, win_length, window, power, center, pad_mode
        self._melspectrogram = MelSpectrogram(sr, *spectrum, n_mels, f_min, f_max, htk, norm, dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Return the level of `x` in each band."""
        return power_to_db(self._melspectrogram(x), self.ref_value, self.amin, self.top_db)


class MFCC(Layer):
    """Mel-frequency cepstral coefficients: the cosine transform of a `LogMelSpectrogram`."""

    def __init__(
        self,
        sr: int = 22050,
        n_mfcc: int = 40,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        if n_mfcc > n_mels:
            raise SettingError(f"n_mfcc must be at most n_mels, {n_mels}, not {n_mfcc}")
        spectrum = n_fft, hop_length, win_length, window, power, center, pad_mode
        bands, levels = (n_mels, f_min, f_max, htk, norm), (ref_value, amin, top_db)
        self._log_melspectrogram = LogMelSpectrogram(sr, *spectrum, *bands, *levels, dtype)
        self.register_buffer("dct_matrix", create_dct(n_mfcc, n_mels, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        """Return the coefficients of `x`."""
        return self.dct_matrix.T @ self._log_melspectrogram(x)
