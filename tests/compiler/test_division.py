"""The division of integers runs in generated code, and still refuses a zero."""

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.compiler.division import divide_integers
from piragua._src.dispatch import wrap
from piragua._src.dispatch.state import using
from piragua._src.ops.rounding import trunc_divide
from tests.kernels.harness import Lowered, compiled, needs_guard_pages, on_reference_kernels


def divisions(x, y):
    return [x // y, x % y, trunc_divide(x, y), x // 7]


@needs_guard_pages
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_every_sign_and_extreme_gives_numpys_result(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [n for n in (low, low + 1, -7, -2, -1, 0, 1, 2, 7, high - 1, high) if n >= low]
    x, y = np.meshgrid(np.array(numbers, dtype), np.array([n for n in numbers if n], dtype))
    lowered = Lowered.of(divisions, [[-1, -1]] * 2, target.host(), dtype)
    expected = on_reference_kernels(divisions, [x, y])
    np.testing.assert_array_equal(lowered.run([x, y], np.random.default_rng(0)), expected)
    with using(tuned=False):
        parts = [divide_integers(wrap(x), wrap(y), part) for part in ("floor", "rest", "trunc")]
    np.testing.assert_array_equal([part.numpy() for part in parts], expected[:3])


def test_a_zero_is_refused():
    program = compiled(lambda x, y: x % y, [2], [2], dtype="int64")
    assert program(p.to_tensor([5, 7]), p.to_tensor([2, -4]))[0].tolist() == [1, -1]
    with pytest.raises(ValueError, match="an integer is divided by zero"):
        program(p.to_tensor([5, 7]), p.to_tensor([1, 0]))
