"""WAV files of integer samples, through Python's `wave`."""

from __future__ import annotations

import contextlib
import os
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError, require
from piragua._src.dispatch import Array, Tensor
from piragua._src.formats.files import replacing
from piragua._src.ops.basic import meta_of
from piragua._src.ops.creation import to_tensor
from piragua._src.tensor.conversion import values_of

Source: TypeAlias = "str | os.PathLike[str] | BinaryIO"

_BACKEND = "wave_backend"
_WIDEST = 4  # bytes in a sample
_FULL_SCALE = 2**15  # of the samples that are written


class AudioInfo(NamedTuple):
    """What the header of a sound file says. `num_samples` counts those of one channel."""

    sample_rate: int
    num_samples: int
    num_channels: int
    bits_per_sample: int
    encoding: str


class UnreadableError(NotImplementedError, ValueError):
    """A file is damaged, or of another format."""


@contextlib.contextmanager
def _opened(filepath: Source) -> Iterator[wave.Wave_read]:
    source = os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath
    try:
        with wave.open(source, "rb") as file:
            if file.getsampwidth() > _WIDEST:
                raise wave.Error(f"its samples have {8 * file.getsampwidth()} bits")
            yield file
    except (wave.Error, EOFError, RuntimeError) as error:  # the last is for a chunk's wrong size
        cause = str(error) or "it is cut short"
        raise UnreadableError(f"{source} is not a WAV file of integer samples: {cause}") from None


def info(filepath: Source) -> AudioInfo:
    """Return the rate, the length and the format of a WAV file."""
    with _opened(filepath) as file:
        channels, width, rate, frames, *_ = file.getparams()
    return AudioInfo(rate, frames, channels, 8 * width, "PCM_U" if width == 1 else "PCM_S")


def _samples(content: bytes, width: int) -> Array:
    """Return samples of `width` bytes as signed integers. Those of one byte are stored unsigned."""
    stored = np.frombuffer(content, np.uint8).reshape(-1, width)
    if width == 1:
        return stored.astype(np.int16) - 128
    widened = np.pad(stored, [(0, 0), (_WIDEST - width, 0)])
    return widened.view("<i4") >> 8 * (_WIDEST - width)


def load(
    filepath: Source,
    frame_offset: int = 0,
    num_frames: int = -1,
    normalize: bool = True,
    channels_first: bool = True,
) -> tuple[Tensor, int]:
    """Return the samples of a WAV file as float32 [channel, time], and their rate.

    They lie between -1 and 1 with `normalize`, and are otherwise the file's integers.
    """
    require(frame_offset >= 0, "frame_offset", frame_offset, "at least 0")
    require(num_frames >= -1, "num_frames", num_frames, "a count, or -1 for all")
    with _opened(filepath) as file:
        channels, width, rate, frames, *_ = file.getparams()
        file.setpos(min(frame_offset, frames))
        content = file.readframes(frames if num_frames == -1 else num_frames)
    whole = len(content) - len(content) % (channels * width)  # a recording may have been cut off
    samples = _samples(content[:whole], width).reshape(-1, channels).astype(np.float32)
    if normalize:
        samples /= 2 ** (8 * width - 1)
    return to_tensor(samples.T if channels_first else samples), rate


def save(
    filepath: Source,
    src: Tensor,
    sample_rate: int,
    channels_first: bool = True,
    encoding: str | None = None,
    bits_per_sample: int | None = 16,
) -> None:
    """Write [channel, time] as 16-bit samples: floats from -1 to 1, clipped there, or int16."""
    require(meta_of(src, "src").rank == 2, "the shape of src", list(src.meta.shape), "2-d")
    require(encoding in (None, "PCM_S", "PCM_16"), "encoding", encoding, "None or 'PCM_S'")
    require(bits_per_sample in (None, 16), "bits_per_sample", bits_per_sample, "16")
    require(0 < sample_rate < 2**31, "sample_rate", sample_rate, "positive")
    samples = values_of(src).T if channels_first else values_of(src)
    require(0 < samples.shape[1] < 2**15, "the number of channels", samples.shape[1], "below 32768")
    if src.dtype.kind == "f":
        scaled = np.nan_to_num(samples.astype(np.float32)).clip(-1, 1) * _FULL_SCALE
        samples = np.minimum(scaled, _FULL_SCALE - 1)
    elif src.dtype is not dtypes.int16:
        raise DTypeError(f"save: src must hold floats or int16, not {src.dtype.label}")
    with contextlib.ExitStack() as stack:
        if isinstance(filepath, (str, os.PathLike)):
            (filepath,) = stack.enter_context(replacing(Path(filepath)))
        with wave.open(filepath, "wb") as file:
            file.setparams((samples.shape[1], 2, sample_rate, len(samples), "NONE", ""))
            file.writeframes(samples.astype(np.int16).tobytes())


def list_available_backends() -> list[str]:
    """Return the names that `set_backend` takes."""
    return [_BACKEND]


def get_current_backend() -> str:
    """Return the name of the library that reads and writes sound."""
    return _BACKEND


def set_backend(backend_name: str) -> None:
    """Choose the library that reads and writes sound, of which there is one."""
    if backend_name != _BACKEND:
        raise NotImplementedError(f"the only back end is {_BACKEND!r}, not {backend_name!r:.40}")
