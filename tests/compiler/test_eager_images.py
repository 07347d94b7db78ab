"""Large eager calls on images give what the reference kernels do, with their gradients."""

import numpy as np
import pytest

import piragua as pg
from piragua._src.dispatch import copying
from piragua._src.dispatch.state import using
from piragua._src.runtime import segment
from piragua.nn import functional
from tests.kernels.harness import assert_same, nothing_compiled

SHAPE = 2, 12, 27, 33


def with_gradient(function, array):
    x = pg.to_tensor(array, stop_gradient=False)
    y = function(x)
    weights = pg.to_tensor(np.cos(np.arange(y.size, dtype="float32")).reshape(y.shape))
    return [y.numpy(), pg.grad(y, x, weights)[0].numpy()]


def images(shape=SHAPE):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2, "mode": "bilinear"},
        {"scale_factor": 0.7, "mode": "bilinear"},
        {"scale_factor": 1.3, "mode": "bilinear"},
        {"size": [40, 9], "mode": "bicubic", "align_corners": True},
        {"size": [20, 50], "data_format": "NHWC"},
    ],
    ids=str,
)
def test_resizing(options):
    def function(x):
        return functional.interpolate(x, **options)

    with using(tuned=False):
        expected = with_gradient(function, images())
    assert_same(with_gradient(function, images()), expected)


def test_a_resize_to_the_same_size_spreads_no_infinity():
    array = images()
    array[0, 0, 5, 5] = np.inf
    x = pg.to_tensor(array, stop_gradient=False)
    y = functional.interpolate(x, SHAPE[2:], mode="bicubic")
    assert np.array_equal(y.numpy(), array)
    assert np.array_equal(pg.grad(y, x, x.detach())[0].numpy(), array)


def test_another_size_of_images_compiles_no_resize():
    def function(x):
        return functional.interpolate(x, scale_factor=2, mode="bilinear")

    with_gradient(function, images())
    with nothing_compiled():
        with_gradient(function, images((2, 12, 29, 31)))


@pytest.mark.parametrize("groups", [1, 4, None])
def test_a_large_group_norm_is_a_layer_norm_of_each_group(groups):
    scale, bias = pg.arange(1.0, 13), pg.arange(12.0)

    def whole(x):
        if groups is None:
            return functional.instance_norm(x, weight=scale, bias=bias)
        return functional.group_norm(x, groups, 1e-5, scale, bias)

    def by_rows(x):
        rows = x.astype("float64").reshape([2, groups or 12, -1])
        unit = functional.layer_norm(rows, rows.shape[-1]).reshape(x.shape).astype("float32")
        return unit * scale[:, None, None] + bias[:, None, None]

    array = images() + np.arange(100, 112, dtype="float32")[:, None, None]
    assert_same(with_gradient(whole, array), with_gradient(by_rows, array))


@pytest.mark.parametrize(
    ("sliced", "is_copied"),
    [
        (lambda x: x[..., 3:40], False),
        (lambda x: x[:, 5:], False),
        (lambda x: x[:, :, ::2], False),
        (lambda x: x[..., :17].transpose([0, 3, 1, 2]), False),
        (lambda x: x[:1, :, :, 1:], False),
        (lambda x: x[:, 1:, :, 1:], True),
        (lambda x: x[..., ::2], False),
        (lambda x: x[..., 1:-1:2], True),
    ],
)
def test_a_slice_with_one_gap_is_read_where_it_lies(sliced, is_copied, monkeypatch):
    copies, copy = [], segment.copied
    monkeypatch.setattr(segment, "copied", lambda array: copies.append(array) or copy(array))
    for shape in ((3, 40, 42, 44), (4, 41, 46, 50)):
        x = sliced(pg.to_tensor(images(shape)))
        expected = x.numpy()
        copies.clear()
        results = x * x, x.sum(1), functional.layer_norm(x, x.shape[-1])
        assert bool(copies) == is_copied
        centred = expected - expected.mean(-1, keepdims=True)
        unit = centred / np.sqrt(centred.var(-1, keepdims=True) + np.float32(1e-5))
        assert_same([y.numpy() for y in results], [expected**2, expected.sum(1), unit])


@pytest.mark.parametrize(
    "loss",
    [
        functional.mse_loss,
        functional.l1_loss,
        lambda x, y: functional.smooth_l1_loss(x, y, "none", 0.3, is_huber=False),
        lambda x, y: functional.binary_cross_entropy_with_logits(x, y, y[0], "sum", y[0, 0, 0]),
        lambda x, y: functional.sigmoid_focal_loss(x, y, y.sum()),
        lambda x, y: functional.sigmoid_focal_loss(x, y, gamma=1.5, reduction="none"),
        lambda x, y: functional.kl_div(x, y, "batchmean"),
    ],
)
def test_losses(loss):
    label = pg.to_tensor(images()[::-1].clip(0, 1))
    with using(tuned=False):
        expected = with_gradient(lambda x: loss(x, label), images())
    for result, wanted in zip(
        with_gradient(lambda x: loss(x, label), images()), expected, strict=True
    ):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-6 * np.abs(wanted).max())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.max_pool2d(x, 3, 2, 1, return_mask=True)[1] * x.mean(),
        lambda x: functional.fractional_max_pool2d(x, [7, 9], random_u=0.3),
        lambda x: functional.interpolate(x.reshape([8, 3, 27, 33]), [50, 20], mode="bilinear"),
        lambda x: functional.grid_sample(x[:, :3], x[:, 3:5].transpose([0, 2, 3, 1])),
        lambda x: functional.adaptive_avg_pool2d(x[:, :3] * 2, [2, 3]),
        lambda x: functional.nll_loss(x, (x[:, 0] > 0).astype("int64"), x[0, :, 0, 0].detach()),
    ],
)
def test_places_planes_and_labels(function):
    with using(tuned=False):
        expected = with_gradient(function, images())
    assert_same(with_gradient(function, images()), expected)


def test_the_gradient_of_a_concatenation_stays_channels_last(monkeypatch):
    x = pg.to_tensor(images(), stop_gradient=False)
    total = functional.max_pool2d(pg.concat([x * 2, x], 1), 2).sum()
    with monkeypatch.context() as patch:
        patch.delattr(copying, "copied")
        total.backward()
    assert x.grad.flatten().sum().item() == 3 * 2 * 12 * 13 * 16
