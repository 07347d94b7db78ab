import numpy as np

from piragua.nn import functional
from tests.ops.harness import Call, OpCase, Raises, normal, ones


def each(value, rank):
    return np.broadcast_to(value, rank)


def pairs_of(padding, lengths, kernel, strides):
    if padding == "SAME":
        totals = np.maximum((-(-np.array(lengths) // strides) - 1) * strides + kernel - lengths, 0)
        return np.stack([totals // 2, totals - totals // 2], 1)
    flat = np.ravel(0 if padding == "VALID" else padding)
    if len(flat) == 2 * len(lengths):
        return flat.reshape(-1, 2)
    return np.stack([each(flat, len(lengths))] * 2, 1)


def in_any_format(reference):
    """Let a reference for channels first take `data_format`."""

    def call(x, *args, data_format="NC", **kwargs):
        if data_format[1] == "C":
            return reference(x, *args, **kwargs)
        return np.moveaxis(reference(np.moveaxis(x, -1, 1), *args, **kwargs), 1, -1)

    return call


def with_bias(result, bias):
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))


def dense(weight, groups):
    """Return a grouped weight as one with zeros between the groups."""
    rows, columns = len(weight) // groups, weight.shape[1]
    result = np.zeros((len(weight), columns * groups, *weight.shape[2:]))
    for row, values in enumerate(weight):
        result[row, row // rows * columns :][:columns] = values
    return result


@in_any_format
def convolve(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    kernel, strides = np.array(weight.shape[2:]), each(stride, x.ndim - 2)
    x = np.pad(x, [(0, 0), (0, 0), *pairs_of(padding, x.shape[2:], kernel, strides)])
    counts = (x.shape[2:] - (kernel - 1) * dilation - 1) // strides + 1
    result, weight = np.zeros((len(x), len(weight), *counts)), dense(weight, groups)
    for place in np.ndindex(*counts):
        for tap in np.ndindex(*kernel):
            read = place * strides + np.multiply(tap, dilation)
            result[(..., *place)] += x[(..., *read)] @ weight[(..., *tap)].T
    return with_bias(result, bias)


@in_any_format
def spread(
    x,
    weight,
    bias=None,
    stride=1,
    padding=0,
    output_padding=0,
    dilation=1,
    groups=1,
    output_size=None,
):
    kernel, strides = np.array(weight.shape[2:]), each(stride, x.ndim - 2)
    pairs, weight = pairs_of(padding, x.shape[2:], kernel, strides), dense(weight, groups)
    whole = (np.array(x.shape[2:]) - 1) * strides + (kernel - 1) * dilation + 1 + output_padding
    result = np.zeros((len(x), weight.shape[1], *whole + strides))
    for place in np.ndindex(x.shape[2:]):
        for tap in np.ndindex(*kernel):
            written = place * strides + np.multiply(tap, dilation)
            result[(..., *written)] += x[(..., *place)] @ weight[(..., *tap)]
    ends = whole - pairs[:, 1] if output_size is None else pairs[:, 0] + output_size
    return with_bias(result[(..., *map(slice, pairs[:, 0], ends))], bias)


IMAGE, WEIGHT = ones((1, 2, 6, 6)), ones((2, 2, 3, 3))

CASES = [
    OpCase(
        functional.conv1d,
        convolve,
        [Call(normal(2, 7, 2), normal(4, 1, 3), normal(4), 2, [2, 0], 2, 2, data_format="NLC")],
        errors=[Raises(ValueError, "does not fit", ones((1, 1, 2)), ones((1, 1, 3)))],
    ),
    OpCase(
        functional.conv2d,
        convolve,
        [
            Call(
                normal(2, 4, 5, 6), normal(6, 2, 3, 2), normal(6), [2, 1], [1, 0, 2, 1], [1, 2], 2
            ),
            Call(normal(1, 6, 5, 2), normal(3, 2, 3, 4), None, 2, "SAME", data_format="NHWC"),
            Call(normal(1, 3, 4, 4), normal(3, 1, 3, 3), padding="VALID", groups=3),
            Call(normal(0, 2, 3, 3), normal(1, 2, 1, 1)),
        ],
        errors=[
            Raises(ValueError, "does not fit", IMAGE, WEIGHT, dilation=[3, 1]),
            Raises(ValueError, "channels", IMAGE, WEIGHT, groups=2),
            Raises(ValueError, "stride", IMAGE, WEIGHT, stride=0),
            Raises(ValueError, "padding", IMAGE, WEIGHT, padding=-1),
            Raises(ValueError, "bias", IMAGE, WEIGHT, ones(3)),
            Raises(ValueError, "data_format", IMAGE, WEIGHT, data_format="NCL"),
            Raises(TypeError, "float64", IMAGE, WEIGHT.astype(float)),
        ],
    ),
    OpCase(
        functional.conv3d,
        convolve,
        [Call(normal(2, 2, 3, 4, 3), normal(2, 2, 2, 2, 1), normal(2), 2, [1, 0, 1])],
        errors=[Raises(ValueError, "does not fit", ones((1, 1, 2, 2, 2)), ones((1, 1, 1, 3, 1)))],
    ),
    OpCase(
        functional.conv1d_transpose,
        spread,
        [Call(normal(2, 2, 4), normal(2, 3, 2), normal(3), 1, 1, 2, dilation=3)],
    ),
    OpCase(
        functional.conv2d_transpose,
        spread,
        [
            Call(normal(2, 4, 3, 2), normal(4, 1, 2, 3), normal(2), [2, 3], 1, 1, 2, 2),
            Call(
                normal(1, 2, 3, 2),
                normal(2, 1, 3, 3),
                stride=2,
                output_size=[6, 7],
                data_format="NHWC",
            ),
        ],
        errors=[
            Raises(ValueError, "output_size", IMAGE, WEIGHT, output_size=9),
            Raises(ValueError, "output_padding", IMAGE, WEIGHT, output_padding=1),
            Raises(ValueError, "size of the result", IMAGE, WEIGHT, padding=4),
        ],
    ),
    OpCase(
        functional.conv3d_transpose,
        spread,
        [Call(normal(1, 2, 2, 2, 3), normal(2, 2, 2, 1, 2), stride=2, padding=[0, 0, 1])],
    ),
    OpCase(
        functional.linear,
        lambda x, weight, bias=0: np.einsum("...i,io->...o", x, weight) + bias,
        [Call(normal(2, 3, 4), normal(4, 5), normal(5)), Call(normal(0, 4), normal(4, 2))],
    ),
    OpCase(
        functional.bilinear,
        lambda a, b, weight, bias=0: np.einsum("ni,kij,nj->nk", a, weight, b) + bias,
        [Call(normal(3, 2), normal(3, 4), normal(5, 2, 4), normal(1, 5))],
        errors=[Raises(ValueError, "shapes", ones((3, 2)), ones((2, 4)), ones((5, 2, 4)))],
    ),
]
