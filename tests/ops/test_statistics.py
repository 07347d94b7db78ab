"""Accuracy, empty axes and ties in reductions, scans and order statistics."""

import numpy as np
import pytest

import piragua
from tests.ops.harness import assert_close


@pytest.mark.parametrize(("dtype", "count"), [("float32", 500_000), ("float16", 50_000)])
def test_long_sums_keep_their_digits(dtype, count):
    x = piragua.full([count, 2], 0.1, dtype)
    total = np.full(2, float(x[0, 0]) * count)
    for found in (x.sum(0), x.T.sum(1), x.nansum(0), x.cumsum(0)[-1]):
        assert_close(found, total, 1e-6 if dtype == "float32" else 1e-3)
    assert_close(x.mean(0), total / count, 1e-6)


def test_a_mean_converts_to_its_dtype_first():
    assert piragua.mean(piragua.to_tensor([0.9, 1.9]), dtype="int64").item() == 0


def test_variance_survives_a_large_mean():
    assert_close(piragua.var(piragua.to_tensor([0.0, 1.0, 2.0]) + 1e6), 1.0)


@pytest.mark.parametrize("name", ["mean", "nanmean", "var", "std", "median", "nanmedian"])
def test_an_empty_axis_gives_nan_and_another_stays_empty(name):
    function, x = getattr(piragua, name), piragua.zeros([3, 0, 2])
    assert_close(function(x, axis=1), np.full((3, 2), np.nan))
    assert_close(function(x, axis=2), np.zeros((3, 0)))


@pytest.mark.parametrize("name", ["max", "min", "median", "logsumexp"])
@pytest.mark.parametrize("place", range(3))
def test_nan_spreads_from_any_position(name, place):
    x = piragua.to_tensor([1.0, -np.inf, 3.0])
    x[place] = np.nan
    assert np.isnan(float(getattr(piragua, name)(x)))


@pytest.mark.parametrize("function", [piragua.max, piragua.median])
def test_equal_values_share_the_gradient(function):
    x = piragua.to_tensor([1.0, 2.0, 2.0], stop_gradient=False)
    function(x).backward()
    assert x.grad.tolist() == [0, 0.5, 0.5]


def test_the_lower_median_comes_with_its_position():
    x = piragua.to_tensor([[4.0, 1.0, 2.0, 5.0], [np.nan] * 4])
    for found in (piragua.median(x, 1, mode="min"), piragua.median(x, dim=1)):
        assert_close(found.values, [2, np.nan])
        assert found.indices.tolist() == [2, 0]
    assert piragua.nanmedian(x, 1, mode="min").indices.tolist() == [2, -1]


@pytest.mark.parametrize("function", [piragua.quantile, piragua.nanquantile])
def test_a_quantile_that_picks_an_integer_keeps_it_whole(function):
    x = piragua.to_tensor([3, 1, 2]) + 2**40
    found = [function(x, 0.3, interpolation=how).item() for how in ("lower", "higher", "nearest")]
    assert found == [2**40 + 1, 2**40 + 2, 2**40 + 2]


def test_a_quantile_at_an_infinite_element_is_that_element():
    x = piragua.to_tensor([-np.inf, 1.0, np.inf])
    assert piragua.quantile(x, [0, 0.5, 0.75, 1]).tolist() == [-np.inf, 1, np.inf, np.inf]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: piragua.quantile(piragua.ones([2]), 1.5), "q must lie between 0 and 1"),
        (lambda: piragua.bincount(piragua.to_tensor([-1])), "cannot be negative"),
        (lambda: piragua.histogram(piragua.to_tensor([np.inf])), "ends of a histogram"),
    ],
)
def test_values_out_of_range_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_unique_names_what_is_not_a_tensor():
    with pytest.raises(TypeError, match="must be a Tensor, not list"):
        piragua.unique([1, 2])
