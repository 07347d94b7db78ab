"""The vector forms of exp, log, tanh, erf and atan keep their stated error bound."""

import numpy as np
import pytest
import scipy.special

import piragua as p
from piragua._src.codegen import target
from tests.kernels.harness import Lowered, each_target, needs_guard_pages

REFERENCES = {"erf": scipy.special.erf, "atan": np.arctan}
SPECIAL = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 88.72, 88.73, -103.9, 3.4e38]


@needs_guard_pages
@each_target
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "log2", "tanh", "erf", "atan"])
def test_within_four_units_in_the_last_place(name, isa):
    generator = np.random.default_rng(0)
    any_bits = generator.integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    moderate = generator.normal(size=100_000) * generator.choice([0.3, 2, 30], 100_000)
    x = np.concatenate([np.float32(SPECIAL), any_bits, moderate.astype(np.float32)])
    lowered = Lowered.of(getattr(p, name), [[-1]], target.available()[isa])
    (result,) = lowered.run([x], generator)
    with np.errstate(all="ignore"):
        exact = (REFERENCES.get(name) or getattr(np, name))(x.astype(float))
        rounded = exact.astype(np.float32)
    is_plain = np.isfinite(rounded) & (exact != 0)
    assert result[~is_plain].tolist() == pytest.approx(rounded[~is_plain].tolist(), nan_ok=True)
    assert (np.signbit(result) == np.signbit(exact))[exact == 0].all()
    unit = np.spacing(np.minimum(np.abs(rounded[is_plain]), np.float32(1e38))).astype(float)
    error = np.abs(result[is_plain] - exact[is_plain]) / np.maximum(
        unit, np.abs(exact[is_plain]) * 2**-24
    )
    assert error.max() <= 4, x[is_plain][error.argmax()]
