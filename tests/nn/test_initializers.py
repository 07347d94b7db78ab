import math

import numpy as np
import pytest
from scipy import stats

import piragua as paddle
from piragua.nn import initializer as init

MATRIX, FILTER = [50, 200], [40, 10, 5, 5]  # fans of 50 and 200, and of 250 and 1000


def made(initializer, shape, dtype="float64"):
    return paddle.create_parameter(shape, dtype, default_initializer=initializer)


def within(limit):
    return stats.uniform(-limit, 2 * limit)


@pytest.mark.parametrize(
    ("initializer", "shape", "distribution"),
    [
        (None, MATRIX, within(math.sqrt(6 / 250))),
        (init.Uniform(-2, 3), MATRIX, stats.uniform(-2, 5)),
        (init.Normal(1, 3), MATRIX, stats.norm(1, 3)),
        (init.TruncatedNormal(1, 2, -1, 2), MATRIX, stats.truncnorm(-1, 0.5, 1, 2)),
        (init.TruncatedNormal(0, 1, 9, 12), MATRIX, stats.truncnorm(9, 12)),
        (init.XavierUniform(gain=2), FILTER, within(2 * math.sqrt(6 / 1250))),
        (init.XavierUniform(1, 2), FILTER, within(math.sqrt(2))),
        (init.XavierNormal(), MATRIX, stats.norm(0, math.sqrt(2 / 250))),
        (init.KaimingNormal(), MATRIX, stats.norm(0, math.sqrt(2 / 50))),
        (init.KaimingNormal(mode="fan_out"), FILTER, stats.norm(0, math.sqrt(2 / 1000))),
        (init.KaimingUniform(), FILTER, within(math.sqrt(6 / 250))),
        (init.KaimingUniform(3, 2, "leaky_relu"), MATRIX, within(math.sqrt(2 / 5))),
    ],
)
def test_distribution(initializer, shape, distribution):
    paddle.seed(1)
    assert stats.kstest(made(initializer, shape).numpy().ravel(), distribution.cdf).pvalue > 0.01
    for dtype in ("float16", "bfloat16", "float32"):
        assert made(initializer, [0, 2], dtype).dtype == getattr(paddle, dtype)


@pytest.mark.parametrize("shape", [[3, 7], [7, 3], [4, 2, 3]])
def test_orthogonal(shape):
    paddle.seed(1)
    samples = [made(init.Orthogonal(2), shape).numpy().reshape(shape[0], -1) for _ in range(40)]
    np.testing.assert_allclose(np.linalg.svd(samples)[1], 2)
    assert 10 < sum(sample[0, 0] > 0 for sample in samples) < 30


def test_fixed_values():
    assert made(init.Constant(3), [2], "int32").tolist() == [3, 3]
    assert made(init.Assign([[1, 2]]), [1, 2], "float32").tolist() == [[1, 2]]
    x = paddle.randn([1, 4, 5], "float64")
    same = paddle.nn.functional.conv1d(x, made(init.Dirac(2), [4, 2, 3]), padding=1, groups=2)
    np.testing.assert_allclose(same.numpy(), x.numpy())
    assert made(init.Bilinear(), [1, 1, 2, 2]).tolist() == [[[[1, 0], [0, 0]]]]


def test_a_global_initializer_comes_after_the_attr_and_before_the_default():
    init.set_global_initializer(init.Constant(1), init.Constant(2))
    try:
        plain, own = paddle.nn.Linear(1, 1), paddle.nn.Linear(1, 1, init.Constant(3))
    finally:
        init.set_global_initializer(None)
    assert [x.item() for x in (plain.weight, plain.bias, own.weight)] == [1, 2, 3]


def test_lazy_guard():
    with paddle.LazyGuard():
        weight = made(init.Constant(5), [1])
    assert weight.item() == 0
    weight.initialize()
    assert weight.item() == 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: init.Uniform(1, 0), "below"),
        (lambda: init.calculate_gain("swish"), "swish"),
        (lambda: made(init.Orthogonal(), [3]), "2 axes"),
        (lambda: made(init.Dirac(2), [3, 1, 1]), "2 groups"),
        (lambda: made(None, [2], "int64"), "needs an initializer"),
        (lambda: made(None, [-1]), "-1"),
    ],
)
def test_errors(make, message):
    with pytest.raises(ValueError, match=message):
        make()
