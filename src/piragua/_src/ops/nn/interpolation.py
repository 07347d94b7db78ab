"""`interpolate`, which brings Paddle's many forms of options to `resize`."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, trees
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Amp, Sizes, Symbolic, Tensor
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import cast, detach, meta_of, reshape
from piragua._src.ops.joining import unbind
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.pool import adaptive_pool
from piragua._src.ops.nn.resize import resize, scaled_size
from piragua._src.ops.nn.sampling import resampled

__all__ = ["interpolate", "upsample"]

_KERNEL_NAMES = [
    f"{mode}_interp{version}"
    for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
    for version in ("", "_v2")
]

# For each mode, its kernel and the numbers of spatial axes that it works on.
_MODES = {
    "nearest": ("nearest", (1, 2, 3)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
    "area": ("area", (1, 2, 3)),
}


def _kernel(mode: Any, x: Tensor, align_corners: bool, antialias: bool) -> str:
    if not isinstance(mode, str) or mode.lower() not in _MODES:
        raise ValueError(f"interpolate: mode must be one of {list(_MODES)}, not {mode!r:.40}")
    kernel, ranks = _MODES[mode.lower()]
    if meta_of(x).rank - 2 not in ranks:
        wanted = " or ".join(str(rank + 2) for rank in ranks)
        raise ValueError(f"interpolate: mode {mode} needs {wanted} axes, not {list(x.meta.shape)}")
    if not isinstance(align_corners, bool) or not isinstance(antialias, bool):
        raise TypeError("interpolate: align_corners and antialias must be True or False")
    if align_corners and kernel == "nearest":
        raise ValueError("interpolate: align_corners cannot be used with the mode nearest")
    if antialias and mode.lower() not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias needs the mode bilinear or bicubic, not {mode}")
    return kernel


def _counts(size: Any, rank: int) -> Sizes:
    """Return the wanted size. Scripts compute it in floats, which Paddle cuts to integers."""

    def whole(length: Any) -> Any:
        if isinstance(length, Tensor) and length.dtype.kind == "f":
            return cast(length, dtypes.int64)
        return np.int64(length) if isinstance(length, (float, np.floating, np.ndarray)) else length

    counts = as_sizes(trees.tree_map(whole, size))
    if not isinstance(size, (list, tuple)) and len(counts) == 1:
        counts *= rank
    spatial.check_option("interpolate: size", counts, rank)
    return counts


def _scales(scale_factor: Any, lengths: Shape) -> list[Any]:
    """Return a factor for each axis: a float, or a 0-d tensor that is only known in a run."""
    found: list[Any] = []
    for part in trees.leaves(scale_factor):
        if isinstance(part, Symbolic):
            found += unbind(reshape(detach(part), (-1,)))
        else:
            values = gpu.to_host(part._array) if isinstance(part, Tensor) else part
            found += np.ravel(values).astype(float).tolist()
    if not isinstance(scale_factor, (list, tuple)) and len(found) == 1:
        found *= len(lengths)
    if len(found) != len(lengths):
        raise ValueError(f"interpolate: needs {len(lengths)} scale factors, not {len(found)}")
    return found


@public_with(amp=Amp.ALWAYS_FLOAT32, amp_names=_KERNEL_NAMES)
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: Any = 0,
    data_format: Any = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Return `x` resampled to `size`, or to its own size times `scale_factor`, rounded down.

    Elements stand for cells whose outer edges line up. With `align_corners` the first and last
    elements line up, and with `align_mode` 1 the first ones.
    """
    if align_mode is None or isinstance(align_mode, bool):  # PyTorch's order of arguments
        recompute_scale_factor = recompute_scale_factor or align_mode
        if isinstance(data_format, bool):
            antialias, data_format = data_format, None
        align_mode = 0
    kernel, rank = _kernel(mode, x, align_corners, antialias), x.ndim - 2
    channels_last = data_format is not None and spatial.is_channels_last(data_format, rank)
    lengths = spatial.spatial_shape(x.meta, channels_last)
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    if size is not None and recompute_scale_factor:
        raise ValueError("interpolate: recompute_scale_factor needs scale_factor, not size")
    scales = None if scale_factor is None else _scales(scale_factor, lengths)
    if scales:
        size = [
            scale * length if isinstance(scale, Tensor) else scaled_size(length, scale)
            for length, scale in zip(lengths, scales, strict=True)
        ]
    counts, scales = _counts(size, rank), None if recompute_scale_factor else scales
    if kernel == "area":
        return adaptive_pool(rank, x, counts, "avg", channels_last)
    options = (kernel, align_corners, align_mode, scales, channels_last)
    if antialias or any(isinstance(scale, Tensor) for scale in scales or ()):
        return resampled(x, counts, *options, antialias)
    return resize(x, counts, *options)


@public_with(amp=Amp.ALWAYS_FLOAT32, amp_names=_KERNEL_NAMES)
def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
) -> Tensor:
    """Return what `interpolate` does."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)
