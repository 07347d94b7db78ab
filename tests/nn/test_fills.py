"""The functions of `nn.init`."""

import numpy as np
import pytest

import piragua
from piragua.nn import init


@pytest.mark.parametrize(
    ("fill", "arguments", "mean", "std"),
    [
        (init.zeros_, (), 0, 0),
        (init.ones_, (), 1, 0),
        (init.constant_, (3.0,), 3, 0),
        (init.uniform_, (1.0, 4.0), 2.5, 0.75**0.5),
        (init.normal_, (1.0, 2.0), 1, 2),
        (init.trunc_normal_, (0.0, 1.0, 0.0, 9.0), 0.798, 0.603),
        (init.xavier_uniform_, (2.0,), 0, 2 / 125**0.5),
        (init.xavier_normal_, (1.0, 6, 2), 0, 0.5),
        (init.kaiming_uniform_, (1.0,), 0, 1 / 200**0.5),
        (init.kaiming_normal_, (0, "fan_out"), 0, 0.2),
        (init.orthogonal_, (3.0,), 0, 3 / 200**0.5),
    ],
)
def test_a_parameter_gets_the_distribution(fill, arguments, mean, std):
    piragua.seed(0)
    weight = piragua.nn.Linear(200, 50).weight
    fill(weight, *arguments)
    assert weight.numpy().mean() == pytest.approx(mean, abs=0.05 * std)
    assert weight.numpy().std() == pytest.approx(std, rel=0.03)
    assert weight.is_leaf


def test_identities():
    matrix, filters = piragua.ones([2, 3], "float64"), piragua.ones([2, 2, 3])
    init.eye_(matrix)
    init.dirac_(filters)
    np.testing.assert_array_equal(matrix.numpy(), np.eye(2, 3), strict=True)
    assert filters[:, :, 1].tolist() == [[1, 0], [0, 1]]
    with pytest.raises(AssertionError, match="needs a matrix"):
        init.eye_(filters)
