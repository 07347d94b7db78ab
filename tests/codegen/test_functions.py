"""The vector forms of the math library's functions keep their stated error bound."""

import numpy as np
import pytest
import scipy.special

import piragua as p
from piragua._src.codegen import target
from tests.kernels.harness import Lowered, each_target, needs_guard_pages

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
    lowered = Lowered.of(function, [[-1]] * len(arrays), target.available()[isa])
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
