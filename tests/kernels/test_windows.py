"""A convolution's result depends on its own window, however it is computed."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from piragua._src.kernels.cpu import winograd
from piragua._src.ops.nn.convolution import convolution_weight_grad
from tests.kernels.harness import (
    Lowered,
    compiled,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)

SHAPE, WEIGHT = (2, 24, 21, 18), (24, 24, 3, 3)
REGION = ..., slice(5, 14), slice(7, 10)
FILLS = [-1e9, 1e4, 3e38, np.inf, np.nan]


def normal(seed, shape):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def convolution(x, weight):
    return F.conv2d(x, weight, padding=1)


def transposed(x, weight):
    return F.conv2d_transpose(x, weight, padding=1)


def weight_gradient(x, grad):
    return convolution_weight_grad(x, grad, [1, 1], [1] * 4, [1, 1], 1, False, WEIGHT)


def assert_follows_its_terms(function, arrays, isa, is_constant=False):
    with np.errstate(all="ignore"):
        exact = [x.astype(float) for x in arrays]
        (expected,) = on_reference_kernels(function, exact)
        (terms,) = on_reference_kernels(function, [np.nan_to_num(abs(x), posinf=0) for x in exact])
    if is_constant:
        given, weight, arrays = function, p.to_tensor(arrays[1]), arrays[:1]
        function = lambda x: given(x, weight)  # noqa: E731
    lowered = Lowered.of(function, [x.shape for x in arrays], target.available()[isa])
    assert any(name.startswith("winograd") for name in lowered.kernels)
    (result,) = lowered.run(arrays, np.random.default_rng(0))
    is_broken, is_plain = ~np.isfinite(expected), terms < 1e38
    np.testing.assert_array_equal(result[is_broken], expected[is_broken])
    is_plain &= ~is_broken
    assert (abs(result[is_plain] - expected[is_plain]) <= 2e-5 * terms[is_plain]).all()


@needs_guard_pages
@each_target
@pytest.mark.parametrize("function", [convolution, transposed])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_fill_or_a_mask_stays_in_its_windows(function, is_constant, isa):
    for fill in FILLS:
        x = normal(0, SHAPE)
        x[:, 3][REGION] = fill
        assert_follows_its_terms(function, [x, normal(1, WEIGHT)], isa, is_constant)
    mask = np.zeros(SHAPE, "float32")
    mask[REGION] = 1
    assert_follows_its_terms(function, [mask, normal(1, WEIGHT)], isa, is_constant)


@needs_guard_pages
@pytest.mark.parametrize(("is_constant", "dilation"), [(False, 1), (True, 3)])
def test_a_fill_stays_in_its_windows_of_five_by_five(is_constant, dilation):
    """The fill is a whole pixel, so that no single small weight decides a result."""

    def function(x, weight):
        return F.conv2d(x, weight, padding=2 * dilation, dilation=dilation)

    for fill in (0, -1e9, np.nan):
        x, weight = normal(0, SHAPE), normal(1, (40, 24, 5, 5))
        x[0, :, 9, 8], x[1, :, 4:15, 3:12] = fill, 0
        assert_follows_its_terms(function, [x, weight], target.host().name, is_constant)


@needs_guard_pages
@pytest.mark.parametrize("tiles_to_share", [1, 1000], ids=["by each run", "by each block"])
def test_filters_of_five_by_five_can_be_transformed_late(tiles_to_share, monkeypatch):
    monkeypatch.setattr(winograd, "_MAX_KEPT_FILTER_BYTES", -1)
    monkeypatch.setattr(winograd, "_MIN_TILES_TO_SHARE", tiles_to_share)
    arrays = [normal(0, (1, 48, 13, 12)), normal(1, (48, 48, 5, 5))]
    assert_follows_its_terms(convolution, arrays, target.host().name, is_constant=True)


@needs_guard_pages
@each_target
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_filter_sees_nothing_through_its_zeros(is_constant, isa):
    x, weight = np.ones(SHAPE, "float32"), normal(1, WEIGHT)
    x[:, 3][REGION] = 0
    weight[0], weight[0, 3] = 0, 1  # it picks a channel
    weight[23, 0, 0, 0] = np.inf
    assert_follows_its_terms(convolution, [x, weight], isa, is_constant)


@needs_guard_pages
@each_target
@pytest.mark.parametrize("channels", [3, slice(None)], ids=["one channel", "all channels"])
@pytest.mark.parametrize("margin", [0, 1], ids=["for one tap", "for all taps"])
def test_a_fill_that_the_loss_leaves_out_stays_out_of_the_gradient(channels, margin, isa):
    for fill in (-1e9, 1e6, np.inf, np.nan):
        x, grad = normal(0, SHAPE), normal(1, SHAPE)
        x[:, channels][REGION] = fill
        grad[..., 5 - margin : 14 + margin, 7 - margin : 10 + margin] = 0
        assert_follows_its_terms(weight_gradient, [x, grad], isa)


@needs_guard_pages
def test_one_output_channel_can_leave_a_fill_out():
    x, grad = normal(0, SHAPE), normal(1, SHAPE)
    x[:, 3][REGION], grad[:, 5][REGION] = -1e9, 0
    assert_follows_its_terms(weight_gradient, [x, grad], target.host().name)


@pytest.mark.parametrize("operation", [F.conv2d, F.conv2d_transpose])
@pytest.mark.parametrize("groups", [1, 4])
def test_padding_meets_a_nan_weight_as_in_eager_code(operation, groups):
    def function(x, weight):
        return operation(x, weight, padding=1, groups=groups)

    arrays = [normal(0, (1, 4, 5, 5)), normal(1, (4, 4 // groups, 3, 3))]
    arrays[1][0, 0, 0, 1] = np.nan
    (result,) = compiled(function, *(x.shape for x in arrays))(*map(p.to_tensor, arrays))
    np.testing.assert_allclose(result.numpy(), *on_reference_kernels(function, arrays), atol=1e-5)
