"""The vector forms of the math library's functions keep their stated error bound."""

import functools

import numpy as np
import pytest
import scipy.special

import piragua as p
from piragua._src.codegen import target
from tests.kernels.harness import Lowered, each_target, needs_guard_pages, on_reference_kernels

NAMES = (
    "exp expm1 log log1p log2 log10 erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
REFERENCES = {"erf": scipy.special.erf}
SPECIAL = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 88.72, 88.73, -103.9, 3.4e38]


def samples(generator):
    any_bits = generator.integers(0, 2**32, 30_000, np.uint32).view(np.float32) * 1  # quiet NaNs
    moderate = generator.normal(size=60_000) * generator.choice([0.3, 2, 30, 3e5], 60_000)
    right_angles = np.pi / 2 * generator.integers(-400_000, 400_000, 10_000)
    return np.concatenate([np.float32(SPECIAL), any_bits, moderate, right_angles], dtype=np.float32)


def generated(function, isa, *arrays):
    shapes, dtype = [[-1]] * len(arrays), arrays[0].dtype.name
    lowered = Lowered.of(function, shapes, target.available()[isa], dtype)
    return lowered.run(arrays, np.random.default_rng(0))[0]


@needs_guard_pages
@each_target
@pytest.mark.parametrize("name", NAMES.split())
@np.errstate(all="ignore")
def test_within_four_units_in_the_last_place(name, isa):
    x = samples(np.random.default_rng(0))
    exact = (REFERENCES.get(name) or getattr(np, name))(x.astype(float))
    assert_close(generated(getattr(p, name), isa, x), exact, x)


@needs_guard_pages
@each_target
@pytest.mark.parametrize(("name", "units"), [("pow", 2), ("hypot", 1), ("remainder", 0.5)])
@np.errstate(all="ignore")
def test_functions_of_two_operands(name, units, isa):
    generator = np.random.default_rng(0)
    edges = np.float32([*SPECIAL, 2, 3, -3, 0.5, -0.5, 2**24 - 1])
    x, y = samples(generator), generator.permutation(samples(generator))
    y[::3] = y[::3].round()
    x, y = np.append(x, edges.repeat(len(edges))), np.append(y, np.tile(edges, len(edges)))
    exact = getattr(np, name)(x.astype(float), y.astype(float))
    assert_close(generated(getattr(p, name), isa, x, y), exact, np.stack([x, y], 1), units)


@needs_guard_pages
@each_target
def test_what_is_whole_comes_out_whole(isa):
    counts = np.arange(11, dtype=np.float32)
    powers = np.float32([10**n for n in range(11)])
    np.testing.assert_array_equal(generated(p.pow, isa, counts * 0 + 10, counts), powers)
    np.testing.assert_array_equal(generated(p.log10, isa, powers), counts)
    np.testing.assert_array_equal(generated(p.log2, isa, 2 ** (12 * counts)), 12 * counts)
    assert generated(p.cos, isa, counts)[0] == generated(p.cosh, isa, counts)[0] == 1


@pytest.fixture
def some_targets(request):
    """One target, which changes from test to test, or with `--thorough` all of them."""
    names = list(target.available())
    chosen = names[sum(request.node.name.encode()) % len(names)]
    return names if request.config.getoption("thorough") else [chosen]


def doubles(generator):
    any_bits = generator.integers(0, 2**64, 2000, np.uint64).view(float) * 1
    edges = [5e-324, 709.7, 710.4, -745, 1e308, -1e308, *(10.0**n for n in range(23))]
    moderate = generator.normal(size=8000) * generator.choice([0.3, 2, 30, 3e5], 8000)
    right_angles = np.pi / 2 * generator.integers(-400_000, 400_000, 1000)
    return np.concatenate([SPECIAL, edges, any_bits, moderate, right_angles])


@needs_guard_pages
@pytest.mark.parametrize("name", NAMES.split())
@np.errstate(all="ignore")
def test_float64_keeps_its_digits(name, some_targets):
    x = doubles(np.random.default_rng(0))
    expected = (REFERENCES.get(name) or getattr(np, name))(x)
    for isa in some_targets:
        result = generated(getattr(p, name), isa, x)
        np.testing.assert_allclose(result, expected, rtol=1e-15, atol=1e-323)
        assert (np.signbit(result) == np.signbit(expected))[expected == 0].all()
        if name == "log10":
            assert (result == expected)[np.isin(x, [10.0**n for n in range(23)])].all()


# For each, the error that it may have beside a small result. Terms cancel near a root.
SPECIAL_FUNCTIONS = {
    "erfinv": (p.erfinv, 0),
    "lgamma": (p.lgamma, 4e-15),
    "digamma": (p.digamma, 2e-14),
    "trigamma": (functools.partial(p.polygamma, n=1), 0),
    "tetragamma": (functools.partial(p.polygamma, n=2), 4e-14),
    **{name: (getattr(p, name), 0) for name in ("i0", "i0e", "i1", "i1e")},
}


@needs_guard_pages
@pytest.mark.parametrize("name", SPECIAL_FUNCTIONS)
@np.errstate(all="ignore")
def test_special_functions_give_what_scipy_does(name, some_targets):
    generator, (function, slack) = np.random.default_rng(0), SPECIAL_FUNCTIONS[name]
    edges = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 1.4616321, 1e-30, 1e30, np.inf, -np.inf, np.nan]
    moderate = generator.normal(size=3000) * generator.choice([0.3, 2, 30], 3000)
    x = np.concatenate([edges, moderate, 1 - 2 ** -generator.uniform(0, 53, 500)])

    def both(x):
        return p.stack([function(x), function(x.astype("float32")).astype("float64")])

    (double,) = on_reference_kernels(function, [x])
    (single,) = on_reference_kernels(function, [x.astype("float32").astype(float)])
    for isa in some_targets:
        result = generated(both, isa, x)
        for part, share in ((x < -1, 1e-12), (~(x < -1), 1e-14)):  # SciPy's poles lose digits
            np.testing.assert_allclose(result[0, part], double[part], rtol=share, atol=slack)
        np.testing.assert_allclose(result[1], single.astype("float32"), rtol=4e-7, atol=slack)


@needs_guard_pages
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("nextafter", "float32"),
        ("nextafter", "float64"),
        ("gcd", "int64"),
        ("gcd", "int8"),
        ("lcm", "int32"),
        ("lcm", "int64"),
        ("floor_divide", "int64"),
    ],
)
@np.errstate(all="ignore")
def test_exact_functions_of_all_pairs_of_edges(name, dtype, some_targets):
    if name == "nextafter":
        edges = np.array([*SPECIAL, 5e-324, np.finfo(dtype).max], dtype)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array([1, -1, 7, 12, -18, 96, low, high, -(2**31), 2**31, 3**30]).astype(dtype)
        edges = edges if name == "floor_divide" else np.append(edges, edges[0] * 0)
    x, y = edges.repeat(len(edges)), np.tile(edges, len(edges))
    for isa in some_targets:
        np.testing.assert_array_equal(
            generated(getattr(p, name), isa, x, y), getattr(np, name)(x, y)
        )


def assert_close(result, exact, x, units=4):
    rounded = exact.astype(np.float32)
    is_plain = np.isfinite(rounded) & (exact != 0)
    assert result[~is_plain].tolist() == pytest.approx(rounded[~is_plain].tolist(), nan_ok=True)
    assert (np.signbit(result) == np.signbit(exact))[exact == 0].all()
    unit = np.spacing(np.minimum(np.abs(rounded[is_plain]), np.float32(1e38))).astype(float)
    error = np.abs(result[is_plain] - exact[is_plain]) / np.maximum(
        unit, np.abs(exact[is_plain]) * 2**-24
    )
    assert error.max() <= units, x[is_plain][error.argmax()]
