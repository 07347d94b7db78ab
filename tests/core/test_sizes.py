"""Symbolic sizes compute what integers do."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piragua._src.core import sizes
from piragua._src.core.meta import broadcast_shapes, normalize_axis

N, M = sizes.unknown(), sizes.unknown()
_EXACT = {sizes.maximum: max, sizes.minimum: min}


def _larger(parts):
    any_sizes = [operator.add, operator.sub, operator.mul, *_EXACT]
    divisors = st.sampled_from([-3, 1, 2, 4, 6])
    return st.tuples(st.sampled_from(any_sizes), parts, parts) | st.tuples(
        st.sampled_from([operator.floordiv, operator.mod]), parts, divisors
    )


FORMULAS = st.recursive(st.sampled_from(["n", "m"]) | st.integers(-5, 9), _larger, max_leaves=8)


def compute(formula, values, functions):
    if not isinstance(formula, tuple):
        return values.get(formula, formula)
    function, *operands = formula
    return functions.get(function, function)(*(compute(x, values, functions) for x in operands))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(FORMULAS, st.integers(0, 40), st.integers(0, 40))
def test_simplifying_never_changes_a_value(formula, n, m):
    size, expected = (
        compute(formula, {"n": N, "m": M}, {}),
        compute(formula, {"n": n, "m": m}, _EXACT),
    )
    assert sizes.Evaluator({sizes.as_symbol(N): n, sizes.as_symbol(M): m}.get)(size) == expected
    assert expected >= 0 or not sizes.is_non_negative(size)


def test_equal_sizes_have_one_form():
    assert (N + M) * (N - M) == N * N - M * M
    assert (6 * N * M) // (2 * N) == 3 * M
    assert N // 2 // 2 == N // 4
    assert type(N + 3 - N) is int


@pytest.mark.parametrize("ask", [bool, int, lambda n: n < 3])
def test_an_unknown_size_cannot_be_asked_for_its_value(ask):
    with pytest.raises(ValueError, match="not known"):
        ask(N)


def test_what_is_left_open_is_collected():
    with sizes.collecting_conditions() as conditions:
        assert sizes.may_be_at_most(0, N) and sizes.may_be_at_most(3, N)
        assert not sizes.may_equal(N, N + 1)
    assert conditions == [N - 3]


def test_repeated_squaring_stays_small():
    size = N + M + 1
    for _ in range(30):
        size = size * size
    assert len(size.terms) < 1000


def test_broadcasting():
    assert broadcast_shapes((N, 1, N), (3, 4)) == (N, 3, 4)
    assert broadcast_shapes((N,), (M,)) == broadcast_shapes((M,), (N,), (M,)) != (N,)
    with pytest.raises(ValueError, match=r"\[2\] and \[3\]"):
        broadcast_shapes((2,), (3,))


def test_axes():
    assert [normalize_axis(-1, 3), normalize_axis(-1, 0)] == [2, 0]
    with pytest.raises(IndexError, match="axis 3"):
        normalize_axis(3, 3)
