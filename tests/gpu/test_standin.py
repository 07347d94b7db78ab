"""The stand-in refuses what CuPy refuses."""

import ctypes

import numpy as np
import pytest
import scipy.special

from tests.gpu.standin import cupy
from tests.gpu.standin.arrays import Divergence


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda x: np.asarray(x)),
        (TypeError, lambda x: x + np.ones(3)),
        (TypeError, lambda x: np.ones(3) * x),
        (TypeError, lambda x: np.concatenate([x, np.ones(3)])),
        (TypeError, lambda x: np.insert(x, 0, 1)),
        (TypeError, lambda x: x.max(initial=0)),
        (TypeError, lambda x: np.add(x, x, where=x > 0)),
        (TypeError, lambda x: np.add.at(x.astype("int8"), [0], 1)),
        (TypeError, lambda x: range(x.argmax())),
        (NotImplementedError, lambda x: np.maximum.accumulate(x)),
        (AttributeError, lambda x: x.flags.writeable),
        (ValueError, lambda x: x.astype(object)),
        (Divergence, lambda x: x[cupy.array([3])]),
    ],
)
def test_refusals(error, call):
    with pytest.raises(error):
        call(cupy.arange(3.0))


def test_kernels_run_on_the_current_device_only():
    with cupy.cuda.Device(1):
        x = cupy.ones(2)
        assert (x + 1).device.id == 1
    with pytest.raises(ValueError, match="different from the current device"):
        x + 1


def test_numpy_calls_stay_on_the_device_and_addresses_are_real():
    x = np.where(np.arange(4, like=cupy.ones(1)) > 1, 2.0, 0.5)[1:]
    assert isinstance(np.sum(x), cupy.ndarray)
    assert list((ctypes.c_double * 3).from_address(x.data.ptr)) == [0.5, 2.0, 2.0]


def test_it_gives_cupys_answer_where_that_is_not_numpys():
    assert np.zeros_like(cupy.ones(3), shape=()).shape == (3,)
    assert np.fmod(cupy.array([2**62 + 1]), 2).tolist() == [0]
    assert not np.isfinite(scipy.special.i0e(cupy.array([720.0]))).any()
    assert (cupy.array(np.float32([1e-40])) * 2).tolist() == [0]
