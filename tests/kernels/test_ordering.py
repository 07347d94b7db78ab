"""Sorts, searches and scans against the reference kernels, between guard pages."""

import zlib

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.core import dtypes
from piragua._src.ops import scans, search, sorting
from tests.kernels.harness import Lowered, each_target, needs_guard_pages, on_reference_kernels

ORDERED = "float32", "float32", "float64", "bfloat16", "int64", "int32", "uint8", "bool"
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


def pick(generator, *choices):
    return choices[generator.integers(len(choices))]


def with_ties(generator, shape, dtype):
    """Return values of which many are equal, or some span the whole dtype. Floats have NaNs."""
    dtype = dtypes.as_dtype(dtype).numpy
    values = generator.integers(-pick(generator, 3, 3000), pick(generator, 3, 3000), shape)
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        special = pick(generator, [0], [limits.min, limits.max])
    else:
        values, special = (values, [0]) if dtype.kind in "ub" else (values / 7, SPECIAL)
    is_special = generator.random(shape) < pick(generator, 0.002, 0.1)
    return np.where(is_special, generator.choice(special, shape), values).astype(dtype)


def shape_with_axis(generator, *lengths):
    shape = [pick(generator, 2, 3), pick(generator, 1, 5, 37)]
    axis = pick(generator, 0, 1, 2, 2)
    shape.insert(axis, pick(generator, *lengths))
    return shape, axis


def sorts(g):
    (shape, axis), descending = shape_with_axis(g, 2, 17, 40, 250, 2500), pick(g, False, True)
    x = with_ties(g, shape, pick(g, *ORDERED))
    return lambda x: sorting.sorted_order(x, axis, descending), [x]


def first_few(g):
    (shape, axis), descending = shape_with_axis(g, 30, 333, 2001), pick(g, False, True)
    x, k = with_ties(g, shape, pick(g, *ORDERED)), pick(g, 1, 5, shape[axis] // 7)
    x = pick(g, x, x, np.sort(x, axis))  # in which each element may beat all before it
    return lambda x: sorting.leading_order(x, k, axis, descending), [x]


def ranks(g):
    length = pick(g, 1, 20, 40, 700, 9000)
    x = with_ties(g, [pick(g, 1, 5), length], pick(g, *ORDERED))
    return sorting.place_of_rank, [x, g.integers(-length, length, (5, pick(g, 1, 6)))]


def lists(g):
    dtype = pick(g, *ORDERED)
    return p.isin, [with_ties(g, [3, 500], dtype), with_ties(g, [2, pick(g, 1, 300)], dtype)]


def extremes(g):
    (shape, axis), keepdim = shape_with_axis(g, 2, 17, 300), pick(g, False, True)

    def function(x):
        return [p.argmax(x, axis, keepdim), p.argmin(x, axis, keepdim, "int32")]

    return function, [with_ties(g, shape, pick(g, *ORDERED))]


def running_extremes(g):
    (shape, axis), largest = shape_with_axis(g, 2, 17, 300), pick(g, False, True)
    x = with_ties(g, shape, pick(g, *ORDERED))
    return lambda x: search.running_place(x, axis, largest), [x]


def running_totals(g):
    shape, axis = pick(g, shape_with_axis(g, 2, 17, 90), ([3, 2100], 0))
    dtype = pick(g, "float32", "float64", "int64", "int8")

    def function(x):
        backwards = p.flip(scans.running_sum(p.flip(x, axis), axis), axis)
        return [scans.running_sum(x, axis), scans.running_product(x, axis), backwards]

    return function, [(g.normal(size=shape) * 2).astype(dtype)]


def searches(g):
    length, count, right = pick(g, 1, 2, 7, 300), pick(g, 1, 5, 2500), pick(g, False, True)
    kinds = pick(g, ["float32"] * 2, ["int64"] * 2, ["int32", "float32"], ["float64", "float32"])
    rows = np.sort(with_ties(g, [3, length], kinds[0]))

    def function(rows, values):
        return [search.insertion_points(x, values, right) for x in (rows, rows[1])]

    return function, [rows, with_ties(g, [3, count], kinds[1])]


def results(function, arrays, generator, isa, is_fixed):
    shapes = [[n if is_fixed or n == 1 else -1 for n in x.shape] for x in arrays]
    kinds, threads = [x.dtype.name for x in arrays], pick(generator, 1, 2, 3, 8, 64)
    lowered = Lowered.of(function, shapes, target.available()[isa], kinds, threads)
    expected = on_reference_kernels(function, arrays)
    return zip(lowered.run(arrays, generator), expected, strict=True)


@needs_guard_pages
@each_target
@pytest.mark.parametrize(
    "make", [sorts, first_few, ranks, lists, extremes, running_extremes, running_totals, searches]
)
def test_gives_exactly_what_the_reference_does(make, isa, request):
    for seed in range(16 if request.config.getoption("thorough") else 2):
        generator = np.random.default_rng([seed, zlib.crc32(f"{make.__name__}{isa}".encode())])
        for result, wanted in results(*make(generator), generator, isa, seed % 2):
            np.testing.assert_array_equal(result, wanted, strict=True)


@needs_guard_pages
@each_target
@pytest.mark.parametrize("axis", [0, 1])
def test_running_logsumexp_and_recurrences(axis, isa):
    generator = np.random.default_rng(axis)
    x = generator.normal(size=(21, 21)).astype("float32") * np.arange(21, dtype="float32") ** 2
    x[:4, :4], x[9, 9], x[12, 12:14], x[12:14, 12] = -np.inf, np.nan, np.inf, np.inf
    factors, terms = generator.normal(size=(2, 21, 21)).astype("float32")
    factors[0, 0] = np.nan  # the first is never used

    def function(x, factors, terms):
        return [p.logcumsumexp(x, axis), scans.recurrence(factors, terms, axis)]

    for result, wanted in results(function, [x, factors, terms], generator, isa, False):
        np.testing.assert_allclose(result, wanted, rtol=1e-6, atol=1e-6)


def test_a_long_slowly_rising_logsumexp_keeps_its_digits():
    x = np.linspace(-12, 0, 200_000, dtype="float32")
    expected = np.logaddexp.accumulate(x.astype("float64"))
    np.testing.assert_allclose(p.logcumsumexp(p.to_tensor(x)).numpy(), expected, atol=3e-6)


def test_a_reversed_axis_of_unknown_stride_is_scanned_as_it_lies():
    def kernels(function):
        return Lowered.of(function, [[-1, -1]], target.host()).kernels

    assert kernels(lambda x: p.cumsum(x[::-1], 1)) == ["scan_rows"]
    assert kernels(lambda x: p.cumsum(x[::-1], 0)[::-1]) == ["scan_columns"]


@pytest.mark.parametrize("right", [False, True])
def test_a_search_in_an_unsorted_row_gives_what_eager_code_gives(right):
    def places(row, values):
        return search.insertion_points(row, values, right)

    generator = np.random.default_rng(0)
    lowered = Lowered.of(places, [[-1], [-1]], target.host())
    for length in (2, 7, 40):
        arrays = [generator.standard_normal(n, np.float32) for n in (length, 50)]
        expected = on_reference_kernels(places, arrays)
        np.testing.assert_array_equal(lowered.run(arrays, generator), expected)
