"""What an entry in `cases/` cannot state: dtypes, edge gradients, keywords and lost digits."""

import numpy as np
import pytest

import piragua
import piragua.nn.functional as F
from piragua import to_tensor
from piragua._src.core.sizes import Dim
from tests.ops.harness import assert_close, program_of


def slope(function, *values):
    x = to_tensor(np.array(values, float), stop_gradient=False)
    return piragua.grad(function(x), x)[0].numpy().tolist()


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (abs, [0], [0]),
        (F.relu, [0], [0]),
        (F.relu6, [0, 6], [0, 0]),
        (F.hardswish, [-3, 3], [0, 1]),
        (F.hardshrink, [0.5, 0.25], [1, 0]),
        (F.silu, [-np.inf, np.inf], [0, 1]),
        (F.gelu, [-np.inf, np.inf], [0, 1]),
        (F.softplus, [-1e4, 0, 1e4], [0, 0.5, 1]),
        (lambda x: x.clip(0, 1), [0, 1, 2], [1, 1, 0]),
        (lambda x: x.clip(to_tensor(0.0), to_tensor(1.0)), [0, 1, 2], [1, 1, 0]),
        (lambda x: piragua.maximum(x, 1), [0, 1, 2, np.nan], [0, 0.5, 1, 0]),
        (lambda x: piragua.fmin(np.nan, x), [1], [1]),
        (lambda x: x**0, [0], [0]),
        (lambda x: 0**x, [2], [0]),
        (lambda x: piragua.hypot(x, 0), [0], [0]),
        (lambda x: piragua.logaddexp(x, -np.inf), [1, -np.inf], [1, 0.5]),
        (piragua.sinc, [0], [0]),
    ],
)
def test_gradients_at_edges(function, values, expected):
    assert slope(function, *values) == expected


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "pow",
        "remainder",
        "maximum",
        "minimum",
        "fmax",
        "fmin",
        "atan2",
        "hypot",
        "logaddexp",
        "copysign",
        "heaviside",
        "ldexp",
        "complex",
        "polar",
    ],
)
def test_one_operand_may_be_constant(name):
    function, arrays = getattr(piragua, name), [np.array([[0.5], [2.0]]), np.array([1.5, 0.75])]
    both = [to_tensor(array, stop_gradient=False) for array in arrays]
    for position, expected in enumerate(piragua.grad(function(*both), both)):
        operands = [to_tensor(x, stop_gradient=n != position) for n, x in enumerate(arrays)]
        function(*operands).backward()
        assert_close(operands[position].grad, expected)
        assert operands[1 - position].grad is None


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_integers_keep_the_fraction_of_a_float(dtype):
    x = to_tensor([1, 4, 9], dtype)
    for compute in (
        lambda x: 0.5 - x,
        lambda x: x / 2,
        lambda x: x**0.5,
        lambda x: x % 2.5,
        lambda x: x // 2.5,
        lambda x: x.clip(1.5, 4.5),
    ):
        assert compute(x).dtype is piragua.float32
        assert_close(compute(x), compute(np.array([1.0, 4, 9])))


def test_a_0d_operand_widens_only_some_ops():
    x, wide = to_tensor([1.0]), to_tensor(0.1, "float64")
    names = "maximum minimum fmax fmin atan2 logaddexp nextafter floor_divide"
    for name in names.split():
        function = getattr(piragua, name)
        assert function(x, wide).dtype == function(wide, x).dtype == piragua.float64
    assert (x + wide).dtype == (wide**x).dtype == piragua.float32
    assert (x.astype("uint8") // to_tensor(2)).dtype == piragua.int64


def test_a_float_alpha_lets_integers_be_added_to_floats():
    assert piragua.add(to_tensor([0.5]), to_tensor([3]), alpha=2.0).tolist() == [6.5]


def test_where_is_as_wide_as_a_number_or_a_0d_operand():
    x, never = to_tensor([1.0], "float16"), to_tensor([False])
    assert piragua.where(never, x, -1e9).tolist() == [-1e9]
    assert piragua.where(never, to_tensor(0.1, "float64"), x).dtype == piragua.float64
    assert piragua.where(never, x.astype("float64"), 0.1).tolist() == [0.1]


def test_comparing_with_a_number_outside_the_dtype():
    x = to_tensor([0, 44, 200], "uint8")
    assert (x < 300).all() and (x > -1).all() and not (x == 300).any()


@pytest.mark.parametrize("divide", [piragua.floor_divide, piragua.remainder])
def test_integer_division_by_zero_is_refused(divide):
    with pytest.raises(ValueError, match="by zero"):
        divide(to_tensor([1, 2]), to_tensor([1, 0]))


def test_a_factor_may_exceed_float16():
    x = to_tensor([0.25], "float16")
    assert (x * 65536.0).dtype is piragua.float16
    assert [(x * 65536.0).item(), (x / 65536).item(), (65536 / (x * 8)).item()] == [
        2.0**14,
        2.0**-18,
        2.0**15,
    ]


def test_a_number_keeps_the_sign_of_its_zero():
    x = to_tensor([1.0])
    assert [(x / zero).item() for zero in (0.0, -0.0, 0)] == [np.inf, -np.inf, np.inf]


def test_small_values_keep_their_digits():
    x = to_tensor([1e-20], "float32")
    for function in (piragua.expm1, piragua.log1p, lambda x: -F.elu(-x), lambda x: -F.celu(-x)):
        assert function(x).item() == pytest.approx(1e-20, rel=1e-6, abs=0)
    for function in (F.softplus, F.sigmoid, lambda x: -F.log_sigmoid(-x)):
        assert function(to_tensor(-50.0)).item() == pytest.approx(np.exp(-50), rel=1e-5, abs=0)


def test_keywords():
    x, y, out = to_tensor([7, -7]), to_tensor([2, 2]), to_tensor([0, 0])
    assert piragua.sub(input=x, other=y, alpha=2.0).numpy().tolist() == [3, -11]
    assert piragua.div(x, y, rounding_mode="trunc").numpy().tolist() == [3, -3]
    assert piragua.div(x, y, rounding_mode="floor", out=out) is out
    assert out.numpy().tolist() == [3, -4]
    piragua.bitwise_and(x, y, out)
    assert out.numpy().tolist() == [2, 0]
    assert F.softshrink(to_tensor(3.0), lambd=1).item() == 2
    assert F.relu(to_tensor(-3.0), True).item() == 0  # Paddle takes this for the name
    assert piragua.scale(to_tensor([1.0, 1.0]), 2, act="softmax").numpy().tolist() == [0.5, 0.5]
    assert (+x).numpy().tolist() == [7, -7]


def test_shape_arithmetic_stays_symbolic():
    def resized(x):
        rows = piragua.shape(x)[0]
        length = piragua.scale(rows, 4.0, 6.0) // 2 - rows * 2 + rows % 1
        assert isinstance(piragua.zeros([piragua.maximum(rows, length)]).meta.shape[0], Dim)
        assert piragua.zeros([length]).meta.shape == (3,)
        return [x]

    program_of(resized, [np.ones(5)], unknown_sizes=True)


@pytest.mark.parametrize(
    "name", ["elu", "hardtanh", "leaky_relu", "relu", "softmax", "tanh", "thresholded_relu"]
)
def test_activations_in_place(name):
    x = to_tensor([-2.0, 0.5, 3.0], stop_gradient=False)
    pure, target = getattr(F, name)(x), x * 1
    assert getattr(F, f"{name}_")(target) is target
    assert_close(target, pure)
    assert_close(piragua.grad(target * x, x)[0], piragua.grad(pure * x, x)[0])


def test_rrelu_draws_a_slope_for_each_element():
    piragua.seed(0)
    x = to_tensor(np.repeat([[-2.0], [2.0]], 500, 1), stop_gradient=False)
    y = F.rrelu(x, 0.1, 0.3)
    negative, positive = slopes = (y / x).numpy()
    assert 0.1 <= negative.min() < 0.11 < 0.29 < negative.max() <= 0.3
    assert (positive == 1).all()
    assert_close(piragua.grad(y, x)[0], slopes)
    assert_close(F.rrelu(x, 0.1, 0.3, training=False)[:, 0], [-0.4, 2])
    with pytest.raises(ValueError, match="lower <= upper"):
        F.rrelu(x, 0.5, 0.1)


def test_gumbel_softmax_draws_classes_by_their_logits():
    shares = np.array([0.1, 0.2, 0.7])
    x = to_tensor(np.log(np.repeat(shares[:, None], 4000, 1)), stop_gradient=False)
    draws = []
    for hard in (False, True):
        piragua.seed(0)
        draws.append(F.gumbel_softmax(x, 0.5, hard, axis=0))
    soft, hard = draws
    assert_close(hard, np.eye(3)[soft.numpy().argmax(0)].T, 1e-300)
    assert_close(hard.mean(1), shares, 0.02)
    assert_close(piragua.grad(hard[0], x)[0], piragua.grad(soft[0], x)[0])


def test_hypot_has_the_limit_of_its_gradient_at_infinity():
    x = to_tensor([np.inf, -np.inf, 3.0], stop_gradient=False)
    y = to_tensor([1.0, 1.0, np.inf], stop_gradient=False)
    slopes = piragua.grad(piragua.hypot(x, y), [x, y])
    assert [slope.tolist() for slope in slopes] == [[1, -1, 0], [0, 0, 1]]
