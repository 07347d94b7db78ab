import numpy as np
import scipy.stats

import piragua
from tests.ops.harness import (
    SPECIAL_VALUES,
    Call,
    OpCase,
    Raises,
    booleans,
    integers,
    normal,
    ones,
    uniform,
)


def case(name, reference, *samples, **options):
    return OpCase(getattr(piragua, name), reference, samples, name=name, **options)


def ties(*shape):
    return integers(*shape, low=0, high=4)


def order(x, axis=-1, descending=False):
    def of_row(row):
        keys = [(value != value, 0 if value != value else value) for value in row.tolist()]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)

    return np.apply_along_axis(of_row, axis, x) if x.size and x.ndim else np.zeros(x.shape, int)


def top(x, k, axis=-1, largest=True):
    places = np.take(order(x, axis, largest), range(k), axis)
    return np.take_along_axis(x, places, axis), places


def running(accumulate):
    def reference(x, axis):
        values = accumulate(x, axis)
        steps = np.indices(x.shape)[axis]
        return values, np.maximum.accumulate(np.where(x == values, steps, 0), axis)

    return reference


def most_frequent(x):
    values = scipy.stats.mode(x, -1).mode
    return values, x.shape[-1] - 1 - (x == values[:, None])[:, ::-1].argmax(-1)


def inserted(rows, values, right=False):
    side = "right" if right else "left"
    if rows.ndim == 1:
        return np.searchsorted(rows, values, side)
    return np.array([np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)])


def distinct(x, axis=None, **_):
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    return values, first, inverse.ravel(), counts


def with_nan(x):
    x[0, 1] = x[1] = np.nan
    return x


def binned(x, bins, low=0, high=0, weight=None, density=False):
    return np.histogram(x, bins, (low, high) if low < high else None, density, weight)[0]


def binned_points(x, bins, ranges=None, density=False, weights=None):
    return np.histogramdd(x, bins, ranges and np.reshape(ranges, (-1, 2)), density, weights)


def quantiles(reference):
    return lambda x, q, axis=None, keepdim=False, interpolation="linear": reference(
        x, q, axis, method=interpolation, keepdims=keepdim
    )


SORTED = [
    Call(normal(3, 7)),
    Call(ties(20, 2), 0, True),
    Call(SPECIAL_VALUES),
    Call(SPECIAL_VALUES, 0, True),
    Call(np.array([-128, 127, 0], "int8"), 0, True),
    Call(booleans(6)),
    Call(normal(0, 2)),
]
EXTREME = [Call(normal(3, 5)), Call(ties(3, 9), 1), Call(normal(2, 3), 0), Call(normal())]
EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}
CASES = [
    case("argmax", np.argmax, *EXTREME, errors=[Raises(ValueError, "empty", ones((2, 0)), 1)]),
    case("argmin", np.argmin, *EXTREME),
    case("nonzero", np.argwhere, Call(ties(3, 4)), Call(SPECIAL_VALUES), Call(normal(0, 2))),
    case(
        "where",
        np.where,
        Call(booleans(3, 1), normal(4), normal(3, 4)),
        Call(booleans(3), 1.5, 0),
        Call(booleans(3, 2)),
        errors=[Raises(ValueError, "both x and y", ones(2, "bool"), 1)],
    ),
    case("cummax", running(np.maximum.accumulate), Call(normal(3, 5), 1), Call(ties(9), 0)),
    case("cummin", running(np.minimum.accumulate), Call(normal(4, 2), 0), Call(ties(9), 0)),
    case(
        "searchsorted",
        inserted,
        Call(np.sort(SPECIAL_VALUES), SPECIAL_VALUES),
        Call(np.sort(SPECIAL_VALUES)[None], SPECIAL_VALUES[None], right=True),
        Call(np.sort(ties(3, 7)), integers(3, 9, low=-1, high=6)),
    ),
    case("bucketize", lambda x, edges: inserted(edges, x), Call(ties(2, 3), np.array([0, 2, 2]))),
    case("isin", np.isin, Call(integers(3, 4), integers(6)), Call(SPECIAL_VALUES, SPECIAL_VALUES)),
    case("argsort", order, *SORTED, Call(normal())),
    case("sort", lambda x, *a: np.take_along_axis(x, order(x, *a), a[0] if a else -1), *SORTED),
    case(
        "topk",
        top,
        Call(normal(3, 9), 4),
        Call(ties(20, 3), 7, 0),
        Call(ties(2, 9), 3, -1, False),
        Call(SPECIAL_VALUES, 6),
        Call(normal(0, 3), 2),
        errors=[Raises(ValueError, "k is 3", ones(2), 3)],
    ),
    case(
        "kthvalue",
        lambda x, k, axis: [each.take(-1, axis) for each in top(x, k, axis, False)],
        Call(normal(5, 3), 2, 0),
        Call(ties(2, 6), 6, 1),
        errors=[Raises(ValueError, "at least 1", ones(2), 0)],
    ),
    case("mode", most_frequent, Call(ties(6, 7)), Call(normal(2, 3))),
    case(
        "unique",
        distinct,
        Call(ties(3, 4), **EVERYTHING),
        Call(normal(5), **EVERYTHING),
        Call(integers(2, 9, low=0, high=2), axis=1, **EVERYTHING),
        Call(ties(0), **EVERYTHING),
    ),
    case(
        "unique_consecutive",
        lambda *_: [np.array(each) for each in ([3, 1, 3], [0, 0, 1, 2], [2, 1, 1])],
        Call(np.array([3, 3, 1, 3]), True, True),
    ),
    case(
        "median",
        lambda x, axis=None, keepdim=False: np.median(x, axis, keepdims=keepdim),
        Call(normal(3, 4)),
        Call(normal(5, 2), 0, True),
        Call(ties(2, 4), 1),
        Call(with_nan(normal(3, 4)), 1),
        Call(normal()),
        errors=[Raises(ValueError, "avg or min", ones(2), mode="max")],
    ),
    case(
        "nanmedian",
        lambda x, axis: np.ma.median(np.ma.masked_invalid(x), axis).filled(np.nan),
        Call(with_nan(normal(3, 4)), 1),
        Call(normal(2, 3, 2), (0, 2)),
    ),
    case(
        "quantile",
        quantiles(np.quantile),
        Call(normal(3, 4), 0.3),
        Call(normal(2, 3, 4), [0.0, 0.45, 1.0], (0, 2), True),
        Call(with_nan(normal(3, 4)), 0.5, 1),
        *(
            Call(normal(6), [0.1, 0.5, 0.72], interpolation=how)
            for how in ("lower", "higher", "nearest", "midpoint")
        ),
    ),
    case("nanquantile", quantiles(np.nanquantile), Call(with_nan(normal(4, 3)), [0.2, 0.9], 0)),
    case(
        "bincount",
        np.bincount,
        Call(ties(9)),
        Call(ties(9), normal(9), minlength=7),
        Call(ties(0), minlength=2),
        errors=[Raises(ValueError, "one weight", ones(2, "int64"), ones(3))],
    ),
    case(
        "histogram",
        binned,
        Call(normal(4, 9), 5),
        Call(integers(30), 4, -4, 4),
        Call(normal(20), 3, -1, 1, uniform(20), True),
        errors=[Raises(ValueError, "cannot range", ones(2), 2, 3, 1)],
        dtypes=["float32"],
        gradients=0,
    ),
    case(
        "histogram_bin_edges",
        np.histogram_bin_edges,
        Call(normal(9), 4),
        Call(np.full(3, 2), 2),
        gradients=0,
    ),
    case(
        "histogramdd",
        binned_points,
        Call(normal(20, 2), [2, 3]),
        Call(normal(20, 2), 2, [-1, 1, -2, 2], True, uniform(20)),
        Call(normal(9, 1), (np.array([-1, 0, 0.5]),)),
        dtypes=["float32"],
        gradients=0,
    ),
]
