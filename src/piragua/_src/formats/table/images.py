"""Sampling, cropping and rearranging images."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_ints, as_sizes
from piragua._src.formats.forms import reads, same
from piragua._src.formats.kinds import F32, I32, Bool, Hint, I32s, I64s, Text
from piragua._src.formats.rows import attr, first_filled, first_present, fixed, legacy, slot, slots
from piragua._src.formats.table.windows import layout_of
from piragua._src.ops import rearranging
from piragua._src.ops.basic import reshape, transpose
from piragua._src.ops.creation import iota
from piragua._src.ops.joining import stack
from piragua._src.ops.lod import with_lod
from piragua._src.ops.nn import normalization, patches, pool, pool_places, pooling, sampling
from piragua._src.ops.nn.padding import pad
from piragua._src.ops.nn.rearranging import temporal_shift
from piragua._src.ops.reduction import reduce_mean
from piragua._src.ops.shapes import flatten
from piragua._src.ops.slicing import concat, strided_slice

_MAX_PARTS = 1 << 12  # of an op that is a few ops for each part

same("affine_grid", sampling.affine_grid, "input", "output_shape", align_corners=Bool)
same(
    "grid_sample",
    sampling.grid_sample,
    "x",
    "grid",
    mode=Text,
    padding_mode=Text,
    align_corners=Bool,
)
same("crop", rearranging.crop, "x", "shape", "offsets")
same(
    "spectral_norm",
    normalization.spectral_norm,
    "weight",
    "u",
    "v",
    dim=I32,
    power_iters=I32,
    eps=F32,
)
same(
    "fold",
    patches.fold,
    "x",
    **dict.fromkeys(("output_sizes", "kernel_sizes", "strides", "paddings", "dilations"), I32s),
)


@reads("temporal_shift")
def _temporal_shift(
    x: Tensor, *, seg_num: I32, shift_ratio: F32 = 0.25, data_format: Text = "NCHW"
) -> Tensor:
    return temporal_shift(x, seg_num, shift_ratio, None, data_format)


@reads("unpool")
def _unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Any = None,
    *,
    ksize: I32s,
    strides: I32s = (1,),
    padding: I32s = (0,),
    data_format: Text = "NCHW",
) -> Tensor:
    size = None if output_size is None else as_sizes(output_size)
    function = pool_places.max_unpool3d if x.ndim == 5 else pool_places.max_unpool2d
    size = size if any(n != 0 for n in size or ()) else None
    return function(x, indices, ksize, strides, padding, layout_of(data_format, x.ndim - 2), size)


@reads("unpool3d")
def _unpool3d(
    x: Tensor,
    indices: Tensor,
    *,
    ksize: I32s,
    strides: I32s = (1,),
    paddings: I32s = (0,),
    output_size: I32s = (),
    data_format: Text = "NCDHW",
) -> Tensor:
    options = {"ksize": ksize, "strides": strides, "padding": paddings, "data_format": data_format}
    return _unpool(x, indices, output_size, **options)  # type: ignore[arg-type]


@reads("fractional_max_pool2d", "fractional_max_pool3d", results=2)
def _fractional_pool(
    x: Tensor,
    *,
    output_size: I32s,
    kernel_size: I32s = (0,),
    random_u: F32 = 0,
    return_mask: Hint[Bool] = True,
) -> Any:
    pool = pool_places.fractional_max_pool3d if x.ndim == 5 else pool_places.fractional_max_pool2d
    return pool(x, output_size, kernel_size if any(kernel_size) else None, random_u or None, True)


@reads("lp_pool2d")
def _lp_pool(
    x: Tensor,
    *,
    kernel_size: I64s,
    strides: I64s = (1, 1),
    paddings: I64s = (0, 0),
    ceil_mode: Bool = False,
    exclusive: Hint[Bool] = True,
    data_format: Text = "NCHW",
    pooling_type: Hint[Text] = "lp",
    global_pooling: Bool = False,
    adaptive: Bool = False,
    padding_algorithm: Text = "EXPLICIT",
    norm_type: F32,
) -> Tensor:
    if global_pooling or adaptive:
        raise NotImplementedError("no support for a global or adaptive lp_pool2d")
    padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
    return pool.lp_pool2d(x, norm_type, kernel_size, strides, padding, ceil_mode, data_format)


def _crop_like(x: Tensor, y: Tensor | None, offsets: Any, *, shape: I32s = ()) -> Tensor:
    lengths = shape if y is None else y.meta.shape
    return rearranging.crop(x, lengths, offsets)


def _pad_constant_like(x: Tensor, y: Tensor, *, pad_value: F32 = 0) -> Tensor:
    pairs = zip(x.meta.shape, y.meta.shape, strict=True)
    return pad(y, [n for whole, part in pairs for n in (0, whole - part)], "constant", pad_value)


def _space_to_depth(x: Tensor, *, blocksize: I32) -> Tensor:
    """Darknet's "reorg", which spreads channels over space and then only relabels the axes."""
    batch, channels, height, width = x.meta.shape
    blocks = reshape(x, (batch, blocksize, blocksize, channels // blocksize**2, height, width))
    shape = batch, channels * blocksize**2, height // blocksize, width // blocksize
    return reshape(transpose(blocks, (0, 3, 4, 1, 5, 2)), shape)


def _spatial_pyramid(x: Tensor, *, pyramid_height: I32, pooling_type: Text) -> Tensor:
    lengths, levels = as_ints(x.meta.shape[2:]), []
    if pyramid_height > max(lengths).bit_length() + 1:
        raise ValueError(f"an image of {list(lengths)} has no pyramid of {pyramid_height} levels")
    for bins in (2**level for level in range(pyramid_height)):
        kernel = [-(-length // bins) for length in lengths]
        pads = [(k * bins - n + 1) // 2 for k, n in zip(kernel, lengths, strict=True)]
        widths = (pads[0], pads[0], pads[1], pads[1])
        pooled = pooling.pool2d(x, kernel, kernel, widths, pooling_type, False, True, False)
        levels.append(flatten(strided_slice(pooled, (2, 3), (0, 0), (bins, bins), (1, 1)), 1))
    return concat(levels, 1)


@reads("im2sequence")
def _im2sequence(
    x: Tensor,
    y: Tensor | None,
    *,
    kernels: I32s,
    strides: I32s = (1, 1),
    paddings: I32s = (0, 0, 0, 0),
    out_stride: Hint[I32s] = (1, 1),  # only for `y`
) -> Tensor:
    if y is not None:
        raise NotImplementedError("no support for im2sequence with a size for each image")
    columns = patches.unfold(x, list(kernels), list(strides), list(paddings))
    batch, features, count = columns.meta.shape
    rows = reshape(transpose(columns, (0, 2, 1)), (batch * count, features))
    return with_lod(rows, [iota(batch + 1, dtypes.int64) * count])


@reads("correlation")
def _correlation(
    input1: Tensor,
    input2: Tensor,
    *,
    pad_size: I32,
    kernel_size: I32,
    max_displacement: I32,
    stride1: I32,
    stride2: I32,
    corr_type_multiply: I32 = 1,
) -> Tensor:
    """FlowNet's cost volume: a channel for each shift of the second image against the first."""
    reach, border = max_displacement // stride2, max_displacement
    if kernel_size != 1 or corr_type_multiply != 1 or (2 * reach + 1) ** 2 > _MAX_PARTS:
        raise NotImplementedError("no support for correlation but of single pixels, up to 31 apart")
    first, second = (pad(x, [pad_size] * 4) for x in (input1, input2))

    def shifted(x: Tensor, *shift: int) -> Tensor:
        ends = [length - border + by for length, by in zip(x.meta.shape[2:], shift, strict=True)]
        return strided_slice(x, (2, 3), [border + by for by in shift], ends, (stride1, stride1))

    still, shifts = shifted(first, 0, 0), range(-reach * stride2, reach * stride2 + 1, stride2)
    costs = [reduce_mean(still * shifted(second, i, j), 1) for i in shifts for j in shifts]
    return stack(costs, 1)


_OFFSETS = first_filled(slots("OffsetsTensor"), slot("Offsets"), attr("offsets"))

legacy("grid_sampler", "grid_sample", outputs=["Output"])
legacy(
    "affine_grid",
    input=slot("Theta"),
    align_corners=first_present(attr("align_corners"), fixed(True)),
    outputs=["Output"],
)
legacy("crop", _crop_like, offsets=_OFFSETS)
legacy(
    "crop_tensor",
    "crop",
    shape=first_filled(slots("ShapeTensor"), slot("Shape"), attr("shape")),
    offsets=_OFFSETS,
)
legacy("unpool", padding=attr("paddings"), ignore=["unpooling_type"])
legacy("unpool3d", ignore=["unpooling_type"])
legacy("fold", outputs=["Y"])
legacy("pad_constant_like", _pad_constant_like)
legacy("space_to_depth", _space_to_depth)
legacy("spp", _spatial_pyramid)
legacy("correlation", outputs=["Output"])
for _name in ("temporal_shift", "spectral_norm", "im2sequence"):
    legacy(_name)
legacy("lp_pool2d", outputs=["out"])
for _name in ("fractional_max_pool2d", "fractional_max_pool3d"):
    legacy(_name, outputs=["out", "mask"])
