import functools
import itertools
import math

import numpy as np

from piragua.nn import functional
from tests.ops.cases.convolution import each, in_any_format, pairs_of
from tests.ops.harness import Call, OpCase, Raises, normal, ones, uniform


def sliding(x, kernel_size, stride=None, padding=0, ceil_mode=False):
    """Return the start and the end of each window on each axis."""
    kernel = each(kernel_size, x.ndim - 2)
    strides = kernel if stride is None else each(stride, x.ndim - 2)
    pairs = pairs_of(padding, x.shape[2:], kernel, strides)
    counts = (np.ceil if ceil_mode else np.floor)((x.shape[2:] + pairs.sum(1) - kernel) / strides)
    return [
        [(n * step - before, n * step - before + width) for n in range(int(count) + 1)]
        for count, width, step, (before, _) in zip(counts, kernel, strides, pairs, strict=True)
    ]


def adapting(x, output_size):
    return [
        [
            (n * length // (count or length), math.ceil((n + 1) * length / (count or length)))
            for n in range(count or length)
        ]
        for length, count in zip(x.shape[2:], each(output_size, x.ndim - 2), strict=True)
    ]


def over_windows(fold, x, bounds):
    """Return `fold` of the elements of each window and of their flat places."""
    places = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
    found = []
    for window in itertools.product(*bounds):
        read = places[tuple(slice(max(start, 0), end) for start, end in window)].ravel()
        found.append(fold(x.reshape(*x.shape[:2], places.size)[..., read], read))
    return np.stack(found, -1).reshape(*x.shape[:2], *map(len, bounds))


def maxima(x, bounds, return_mask):
    peaks = over_windows(lambda values, _: values.max(-1, initial=-np.inf), x, bounds)
    if not return_mask:
        return peaks
    return peaks, over_windows(lambda values, places: places[values.argmax(-1)], x, bounds)


@in_any_format
def max_pool(x, *args, return_mask=False, **kwargs):
    return maxima(x, sliding(x, *args, **kwargs), return_mask)


@in_any_format
def avg_pool(x, kernel_size, *args, exclusive=True, divisor_override=None, **kwargs):
    whole = divisor_override or each(kernel_size, x.ndim - 2).prod()

    def mean(values, places):
        return values.sum(-1) / (len(places) if exclusive and not divisor_override else whole)

    return over_windows(mean, x, sliding(x, kernel_size, *args, **kwargs))


@in_any_format
def lp_pool(x, norm_type, *args, **kwargs):
    bounds = sliding(x, *args, **kwargs)
    return over_windows(lambda values, _: np.linalg.norm(values, norm_type, -1), x, bounds)


@in_any_format
def adaptive_avg_pool(x, output_size):
    return over_windows(lambda values, _: values.mean(-1), x, adapting(x, output_size))


def adaptive_max_pool(x, output_size, return_mask=False):
    return maxima(x, adapting(x, output_size), return_mask)


def fractional_pool(x, output_size, kernel_size, random_u, return_mask):
    """The edges are those that Paddle uses for a length of 7, 3 outputs and a `random_u` of 0.3."""
    bounds = [(0, 2), (3, 5), (5, 7)] if kernel_size else [(0, 2), (2, 5), (5, 7)]
    return maxima(x, [bounds] * (x.ndim - 2), return_mask)


def unpool(x, indices, kernel_size, output_size=None):
    lengths = output_size or [length * kernel_size for length in x.shape[2:]]
    result = np.zeros((*x.shape[:2], math.prod(lengths)))
    for place in np.ndindex(x.shape):
        result[(*place[:2], indices[place])] = x[place]
    return result.reshape(*x.shape[:2], *lengths)


def distinct(*shape):
    """Return values that stay apart in half precision."""
    return np.argsort(normal(math.prod(shape))).reshape(shape) / 8 - 3


def numbered(*shape):
    return np.arange(math.prod(shape), dtype="int32").reshape(shape)


IMAGE = ones((1, 1, 4, 4))
case = functools.partial(OpCase, dtypes=["float16"])

CASES = [
    case(functional.max_pool1d, max_pool, [Call(distinct(2, 2, 7), 3, 2, 1, return_mask=True)]),
    case(
        functional.max_pool2d,
        max_pool,
        [
            Call(distinct(2, 2, 6, 5), [3, 2], 2, ceil_mode=True, return_mask=True),
            Call(distinct(1, 5, 4, 2), 3, 1, "SAME", data_format="NHWC"),
            Call(
                np.array([[[[1, np.nan, 2, -np.inf, -np.inf, -np.inf]]]]), [1, 3], return_mask=True
            ),
            Call(normal(1, 1, 3, 3), 2, 3, ceil_mode=True),
            Call(normal(0, 2, 2, 2), 2),
        ],
        errors=[
            Raises(ValueError, "does not fit", IMAGE, 5, 1),
            Raises(ValueError, "kernel_size", IMAGE, 0),
            Raises(ValueError, "VALID", IMAGE, 2, padding="VALID", ceil_mode=True),
            Raises(ValueError, "return_mask", IMAGE, 2, return_mask=True, data_format="NHWC"),
            Raises(ValueError, "4 axes", ones((4, 4)), 2),
        ],
    ),
    case(functional.max_pool3d, max_pool, [Call(distinct(1, 2, 3, 4, 3), 2, 1, return_mask=True)]),
    case(functional.avg_pool1d, avg_pool, [Call(normal(2, 2, 7), 3, 2, 1, exclusive=False)]),
    case(
        functional.avg_pool2d,
        avg_pool,
        [
            Call(normal(2, 2, 6, 5), 3, 2, [1, 0, 0, 1], ceil_mode=True),
            Call(normal(1, 4, 4, 2), 2, divisor_override=3, data_format="NHWC"),
        ],
        errors=[Raises(ValueError, "divisor_override", IMAGE, 2, divisor_override=0)],
    ),
    case(functional.avg_pool3d, avg_pool, [Call(normal(1, 2, 3, 4, 3), 2, padding="SAME")]),
    case(functional.lp_pool1d, lp_pool, [Call(uniform(2, 7, 2), 3, 3, 2, 1, data_format="NLC")]),
    case(
        functional.lp_pool2d,
        lp_pool,
        [Call(normal(1, 2, 5, 4), 2, 2, ceil_mode=True), Call(uniform(1, 1, 4, 4), np.inf, 2)],
        errors=[Raises(ValueError, "norm_type", IMAGE, 0, 2)],
    ),
    case(functional.adaptive_avg_pool1d, adaptive_avg_pool, [Call(normal(2, 2, 3), 5)]),
    case(
        functional.adaptive_avg_pool2d,
        adaptive_avg_pool,
        [Call(normal(2, 2, 7, 3), [3, None]), Call(normal(2, 3, 4, 2), 1, data_format="NHWC")],
        errors=[Raises(ValueError, "output_size", IMAGE, 0)],
    ),
    case(functional.adaptive_avg_pool3d, adaptive_avg_pool, [Call(normal(1, 2, 3, 5, 2), 2)]),
    case(functional.adaptive_max_pool1d, adaptive_max_pool, [Call(distinct(2, 2, 7), 3, True)]),
    case(
        functional.adaptive_max_pool2d,
        adaptive_max_pool,
        [Call(distinct(2, 1, 5, 3), [2, 4], True)],
    ),
    case(
        functional.adaptive_max_pool3d, adaptive_max_pool, [Call(distinct(1, 2, 3, 3, 2), 1, True)]
    ),
    case(
        functional.fractional_max_pool2d,
        fractional_pool,
        [Call(distinct(2, 1, 7, 7), 3, kernel, 0.3, True) for kernel in (None, 2)],
        errors=[
            Raises(ValueError, "random_u", IMAGE, 2, random_u=1),
            Raises(ValueError, "does not fit", IMAGE, 5),
        ],
    ),
    case(
        functional.fractional_max_pool3d,
        fractional_pool,
        [Call(distinct(1, 1, 7, 7, 7), 3, None, 0.3, False)],
    ),
    case(functional.max_unpool1d, unpool, [Call(normal(1, 2, 2), numbered(1, 2, 2), 2)]),
    case(
        functional.max_unpool2d,
        unpool,
        [Call(normal(2, 1, 2, 2), numbered(2, 1, 2, 2) * 2, 2, output_size=[5, 4])],
        errors=[
            Raises(ValueError, "shape of x", IMAGE, numbered(1, 1, 4, 3), 2),
            Raises(
                ValueError, "within a stride", IMAGE, numbered(1, 1, 4, 4), 2, output_size=[8, 10]
            ),
        ],
    ),
    case(
        functional.max_unpool3d, unpool, [Call(normal(1, 1, 1, 2, 2), numbered(1, 1, 1, 2, 2), 2)]
    ),
]
