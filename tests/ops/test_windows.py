import numpy as np
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

from piragua import to_tensor
from piragua.nn import functional
from tests.ops.cases import convolution, pooling
from tests.ops.harness import assert_close

quickly = settings(max_examples=30, derandomize=True, deadline=None)


def pair(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@quickly
@given(pair(5, 8), pair(1, 3), pair(1, 3), pair(0, 3), pair(1, 2), st.sampled_from([1, 2]))
def test_a_convolution_and_its_gradients_are_one_bilinear_form(
    size, kernel, stride, padding, dilation, groups
):
    arrays = normal(2, 2, *size), normal(4, 2 // groups, *kernel)
    x, weight = (to_tensor(array, stop_gradient=False) for array in arrays)
    options = (None, stride, padding, dilation, groups)
    result = functional.conv2d(x, weight, *options)
    assert_close(result, convolution.convolve(*arrays, *options))
    total = (result * to_tensor(normal(*result.shape))).sum()
    total.backward()
    assert_close((x.grad * x).sum(), total)
    assert_close((weight.grad * weight).sum(), total)


@quickly
@given(pair(5, 9), pair(2, 5), pair(1, 3), pair(0, 1))
def test_the_first_of_equal_maxima_is_chosen(size, kernel, stride, padding):
    x = normal(1, 2, *size).round()
    found = functional.max_pool2d(to_tensor(x), kernel, stride, padding, return_mask=True)
    expected = pooling.max_pool(x, kernel, stride, padding, return_mask=True)
    for result, wanted in zip(found, expected, strict=True):
        assert_close(result, wanted)


def test_an_image_too_large_to_unfold_at_once():
    x, weight = normal(1, 1, 260, 250), normal(1, 1, 5, 5)
    result = functional.conv2d(to_tensor(x), to_tensor(weight))
    assert_close(result[0, 0], scipy.signal.correlate2d(x[0, 0], weight[0, 0], "valid"))
    result = functional.conv2d_transpose(to_tensor(x), to_tensor(weight))
    assert_close(result[0, 0], scipy.signal.convolve2d(x[0, 0], weight[0, 0]))
