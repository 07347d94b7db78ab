"""Windows under PyTorch's names. One that is not `periodic` is symmetric."""

from __future__ import annotations

from typing import Any

from piragua._src.audio.functional import get_window
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.ops.creation import to_tensor


def _window(kind: Any, length: int, periodic: bool, **options: Any) -> Tensor:
    return _finished(get_window(kind, length, periodic), **options)


def _finished(
    window: Tensor,
    *,
    dtype: Any = "float32",
    layout: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
) -> Tensor:
    if layout not in (None, "strided"):
        raise ValueError(f"the layout of a window must be 'strided', not {layout!r:.40}")
    dtype = dtypes.default_float() if dtype is None else dtype
    window = to_tensor(window, dtype, device, stop_gradient=not requires_grad)
    return window.pin_memory() if pin_memory else window


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Return a triangle. The options are `dtype`, `device`, `pin_memory` and `requires_grad`."""
    return _window("bartlett", window_length, periodic, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Return Blackman's sum of three cosines, with the options of `bartlett_window`."""
    return _window("blackman", window_length, periodic, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Return a raised cosine, with the options of `bartlett_window`."""
    return _window("hann", window_length, periodic, **options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """Return `alpha - beta * cos(phase)`, with the options of `bartlett_window`."""
    return _window(("general_cosine", [alpha, beta]), window_length, periodic, **options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    """Return Kaiser's window of the shape `beta`, with the options of `bartlett_window`."""
    return _window(("kaiser", beta), window_length, periodic, **options)
