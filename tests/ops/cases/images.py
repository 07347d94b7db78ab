import numpy as np
import scipy.ndimage
from PIL import Image

from piragua._src.ops.nn import blending, sampling
from piragua.nn import functional
from tests.ops.cases.convolution import in_any_format
from tests.ops.cases.pooling import adaptive_avg_pool
from tests.ops.harness import Call, OpCase, Raises, normal, ones


def shares(rows, columns, size):
    return (
        np.maximum(1 - abs(at[..., None] - np.arange(length)), 0)
        for at, length in zip((rows, columns), size, strict=True)
    )


def sampled_planes(x, rows, columns, slopes):
    return np.einsum("bchw,bph,bpw->bcp", x, *shares(rows, columns, x.shape[2:]))


def spread_planes(points, rows, columns, size, slopes):
    return np.einsum("bcp,bph,bpw->bchw", points, *shares(rows, columns, size))


def keys(distance):
    far = -0.75 * distance**3 + 3.75 * distance**2 - 6 * distance + 3
    return 1.25 * distance**3 - 2.25 * distance**2 + 1 if distance <= 1 else far


def resize_line(line, positions, mode):
    if mode == "nearest":
        return line[positions.astype(int)]
    if mode != "bicubic":
        return np.interp(positions, np.arange(len(line)), line)
    cells = np.floor(positions).astype(int)[:, None] + [-1, 0, 1, 2]
    weights = np.vectorize(keys)(abs(cells - positions[:, None]))
    return (line.take(cells, mode="clip") * weights).sum(1)


@in_any_format
def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=False, align_mode=0):
    if mode == "area":
        return adaptive_avg_pool(x, size)
    for axis, length in enumerate(x.shape[2:], 2):
        count = size[axis - 2] if size else int(length * scale_factor)
        step = length / count if size else 1 / scale_factor
        half = 0 if mode == "nearest" or align_mode else 0.5
        positions = (
            np.linspace(0, length - 1, count)
            if align_corners
            else (np.arange(count) + half) * step - half
        )
        x = np.apply_along_axis(resize_line, axis, x, positions, mode)
    return x


def scaled_by_tensor(x, mode):
    """In a Program the factor is an operand, and the size is only known in a run."""
    return functional.interpolate(x, scale_factor=x.detach().sum() * 0 + 1.5, mode=mode)


def antialiased(x, size, mode):
    return functional.interpolate(x.astype("float32"), size, mode=mode, antialias=True)


def pillow(x, size, mode):
    image = Image.fromarray(x[0, 0].astype("float32"))
    return np.asarray(image.resize(size[::-1], Image.Resampling[mode.upper()]))[None, None]


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=True):
    lengths = np.array(x.shape[2:])
    unit = (grid[..., ::-1] + 1) / 2
    points = np.moveaxis(unit * (lengths - 1) if align_corners else unit * lengths - 0.5, -1, 1)
    beyond = {"zeros": "grid-constant", "border": "nearest"}.get(
        padding_mode, "mirror" if align_corners else "reflect"
    )
    options = {"order": int(mode == "bilinear"), "mode": beyond}
    return np.array(
        [
            [scipy.ndimage.map_coordinates(channel, at, **options) for channel in sample]
            for sample, at in zip(x, points, strict=True)
        ]
    )


def affine_grid(theta, shape, align_corners=True):
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in shape[2:]]
    points = [*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(shape[2:])]
    return np.einsum("nij,j...->n...i", theta, points)


@in_any_format
def pixel_shuffle(x, step):
    result = np.zeros(np.array(x.shape) * [1, 1, step, step] // [1, step * step, 1, 1])
    for row, column in np.ndindex(step, step):
        result[..., row::step, column::step] = x[:, row * step + column :: step * step]
    return result


@in_any_format
def pixel_unshuffle(x, step):
    blocks = [
        x[:, c, row::step, column::step] for c, row, column in np.ndindex(x.shape[1], step, step)
    ]
    return np.stack(blocks, 1)


@in_any_format
def channel_shuffle(x, groups):
    return x[:, np.argsort(np.arange(x.shape[1]) % (x.shape[1] // groups), kind="stable")]


@in_any_format
def temporal_shift(x, frames):
    result, part = x.copy(), x.shape[1] // 4
    for n in range(len(x)):
        result[n, :part] = x[n - 1, :part] if n % frames else 0
        result[n, part : 2 * part] = x[n + 1, part : 2 * part] if (n + 1) % frames else 0
    return result


def unfold(x, kernel, stride, paddings, dilation):
    x = np.pad(x, [(0, 0), (0, 0), paddings[::2], paddings[1::2]])
    extents = (np.array(kernel) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, extents, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    return windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), x.shape[1] * np.prod(kernel), -1)


def fold(x, size, *options):
    """Folding is the transpose of unfolding."""
    basis = unfold(np.eye(np.prod(size)).reshape(-1, 1, *size), *options)
    columns = x.reshape(len(x), -1, *basis.shape[1:])
    return np.einsum("nctw,ptw->ncp", columns, basis).reshape(len(x), -1, *size)


IMAGE = ones((1, 4, 3, 3))


def tap_matrices(index, weight, length):
    """Return the share that each row of a table has in each point."""
    return ((index[..., None] == np.arange(length)) * weight[..., None]).sum(0)


TAPS = np.array([[[0, 3, -1], [2, 2, 4]], [[1, 3, 0], [-5, 0, 1]]])
CASES = [
    OpCase(
        blending.blended_rows,
        lambda table, index, weight: tap_matrices(index, weight, 4) @ table,
        [Call(normal(2, 4, 5), TAPS, normal(2, 2, 3))],
        [Raises(ValueError, "weight must", ones((2, 4, 5)), TAPS, ones((2, 2, 4)))],
        dtypes=["float32"],
    ),
    OpCase(
        blending.spread_rows,
        lambda points, index, weight, length: (
            tap_matrices(index, weight, length).swapaxes(-1, -2) @ points
        ),
        [Call(normal(2, 3, 5), TAPS, normal(2, 2, 3), 4)],
        dtypes=["float32"],
    ),
    OpCase(
        sampling.spread_planes,
        spread_planes,
        [Call(normal(2, 3, 4), normal(2, 4) + 1, normal(2, 4) + 1, (2, 3), ())],
        dtypes=["float32"],
    ),
    OpCase(
        sampling.sampled_planes,
        sampled_planes,
        [Call(normal(2, 3, 2, 3), normal(2, 4) + 1, normal(2, 4) + 1, ())],
        dtypes=["float32"],
    ),
    OpCase(
        blending.row_products,
        lambda table, index, points: (
            (index[..., None] == np.arange(4)) * (points @ table.swapaxes(-1, -2))
        ).sum(-1),
        [Call(normal(2, 4, 5), TAPS, normal(2, 3, 5))],
        dtypes=["float32"],
    ),
    OpCase(
        functional.interpolate,
        interpolate,
        [
            Call(normal(2, 2, 3, 4), scale_factor=2),
            Call(normal(1, 1, 2, 3, 2), [3, 2, 5]),
            Call(normal(2, 5, 2), [8], mode="linear", align_mode=1, data_format="NWC"),
            Call(normal(1, 2, 3, 5), scale_factor=1.5, mode="bilinear"),
            Call(normal(1, 4, 3, 2), [2, 7], mode="bicubic", data_format="NHWC"),
            Call(normal(1, 1, 2, 3, 2), [3, 2, 4], mode="trilinear", align_corners=True),
            Call(normal(1, 5, 4, 2), [2, 3], mode="area", data_format="NHWC"),
        ],
        errors=[
            Raises(ValueError, "either", IMAGE),
            Raises(ValueError, "size", IMAGE, [2, 0]),
            Raises(ValueError, "positive", IMAGE, scale_factor=-1),
            Raises(ValueError, "3 axes", IMAGE, [2], mode="linear"),
            Raises(ValueError, "align_corners", IMAGE, [2, 2], align_corners=True),
            Raises(ValueError, "antialias", IMAGE, [2, 2], antialias=True),
        ],
    ),
    OpCase(functional.upsample, interpolate, [Call(normal(1, 1, 2, 2), [3, 4])]),
    OpCase(
        scaled_by_tensor,
        lambda x, mode: interpolate(x, None, 1.5, mode),
        [Call(normal(1, 2, 3, 5), mode) for mode in ("nearest", "bilinear", "bicubic")],
        gradients=0,
    ),
    OpCase(
        antialiased,
        pillow,
        [Call(normal(1, 1, 11, 4), [3, 6], mode) for mode in ("bilinear", "bicubic")],
        gradients=0,
    ),
    OpCase(
        functional.grid_sample,
        grid_sample,
        [
            Call(normal(2, 2, 3, 4), normal(2, 2, 3, 2)),
            Call(normal(1, 2, 3, 4), normal(1, 3, 3, 2) * 2, "bilinear", "reflection", False),
            Call(normal(1, 1, 3, 4), normal(1, 3, 3, 2) * 2, "nearest", "reflection"),
            Call(normal(1, 5, 2, 3), normal(1, 2, 2, 2)),
            Call(normal(1, 1, 2, 3, 2), normal(1, 2, 1, 2, 3), "bilinear", "border", False),
        ],
        errors=[
            Raises(ValueError, "same batch", IMAGE, ones((2, 1, 1, 2))),
            Raises(ValueError, "padding_mode", IMAGE, ones((1, 1, 1, 2)), padding_mode="wrap"),
        ],
        dtypes=["float32"],
    ),
    OpCase(
        functional.affine_grid,
        affine_grid,
        [Call(normal(2, 2, 3), [2, 1, 1, 4]), Call(normal(1, 3, 4), [1, 1, 2, 3, 2], False)],
        errors=[Raises(ValueError, "sizes", ones((1, 2, 3)), [1, 1, 2, 2, 2])],
    ),
    OpCase(
        functional.pixel_shuffle,
        pixel_shuffle,
        [
            Call(normal(2, 8, 2, 3), 2),
            Call(normal(1, 2, 1, 8), 2, data_format="NHWC"),
            Call(normal(1, 2, 2, 2), 1),
        ],
        errors=[
            Raises(ValueError, "multiple of 9", IMAGE, 3),
            Raises(TypeError, "integer", IMAGE, 2.0),
        ],
    ),
    OpCase(
        functional.pixel_unshuffle,
        pixel_unshuffle,
        [Call(normal(2, 2, 4, 6), 2), Call(normal(1, 3, 6, 2), 3, data_format="NHWC")],
        errors=[Raises(ValueError, "multiple of 2", IMAGE, 2)],
    ),
    OpCase(
        functional.channel_shuffle,
        channel_shuffle,
        [Call(normal(2, 6, 1, 2), 2), Call(normal(1, 2, 2, 6), 3, data_format="NHWC")],
        errors=[Raises(ValueError, "positive", IMAGE, 0)],
    ),
    OpCase(
        functional.temporal_shift,
        temporal_shift,
        [Call(normal(6, 4, 1, 2), 3), Call(normal(2, 1, 2, 8), 2, data_format="NHWC")],
        errors=[Raises(ValueError, "frames", IMAGE, 2), Raises(ValueError, "ratio", IMAGE, 1, 0.6)],
    ),
    OpCase(
        functional.unfold,
        unfold,
        [Call(normal(2, 2, 5, 4), [2, 3], 2, [1, 0, 2, 3], 2)],
        errors=[Raises(ValueError, "does not fit", IMAGE, 2, dilations=3)],
    ),
    OpCase(
        functional.fold,
        fold,
        [Call(normal(2, 8, 12), [3, 4], [2, 2], 1, [1, 0, 0, 1], 1)],
        errors=[Raises(ValueError, "a multiple of 4, 4", ones((1, 4, 5)), 3, 2)],
    ),
]
