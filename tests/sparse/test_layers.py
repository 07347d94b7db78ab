"""`sparse.nn`, against the dense functions."""

import numpy as np
import pytest

import piragua
from piragua import sparse, to_tensor
from piragua.nn import functional as dense
from piragua.sparse.nn import functional

RANDOM = np.random.default_rng(0)


def points(*shape):
    """Return channels at a third of the places, and where those are."""
    is_stored = RANDOM.random((*shape[:-1], 1)) < 0.3
    values = (RANDOM.normal(size=shape) * is_stored).astype("float32")
    return to_tensor(values, stop_gradient=False), to_tensor(is_stored.astype("float32"))


def assert_close(got, expected):
    np.testing.assert_allclose(got.numpy(), np.asarray(expected), rtol=1e-4, atol=1e-5)


def assert_same_with_gradients(got, expected, inputs):
    assert_close(got, expected)
    grads = (piragua.grad((y * y).sum(), inputs, retain_graph=True) for y in (got, expected))
    for pair in zip(*grads, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    ("name", "kernel", "options"),
    [
        ("Conv2D", (2, 3), {"stride": (2, 1), "padding": 1, "dilation": (1, 2)}),
        ("Conv3D", (1, 2, 2), {"stride": 2, "padding": (0, 1, 0)}),
        ("SubmConv2D", (3, 3), {"padding": 1}),
        ("SubmConv3D", (3, 1, 3), {"padding": (1, 0, 1)}),
    ],
)
def test_a_convolution_is_the_dense_one_where_it_has_entries(name, kernel, options):
    rank = len(kernel)
    x, is_stored = points(2, *(4, 5, 3)[:rank], 2)
    layer = getattr(sparse.nn, name)(2, 3, kernel, **options)
    layer.bias.set_value(np.float32([1, 2, 3]))
    convolve = dense.conv2d if rank == 2 else dense.conv3d
    options = {"data_format": "NHWC" if rank == 2 else "NDHWC", **options}
    weight = layer.weight.transpose([rank + 1, rank, *range(rank)])
    if not name.startswith("Subm"):
        is_stored = convolve(is_stored, piragua.ones([1, 1, *kernel]), **options).clip(0, 1)
    expected = convolve(x, weight, layer.bias, **options) * is_stored
    got = layer(x.to_sparse_coo(rank + 1))
    assert got.nnz() == int(is_stored.sum())
    assert_same_with_gradients(got.to_dense(), expected, layer.parameters())


def test_a_convolution_takes_no_memory_for_what_is_empty():
    x = sparse.sparse_coo_tensor([[0, 0], [7, 7], [9, 9]], [[1.0], [2.0]], [1, 10**9, 10**9, 1])
    y = functional.conv2d(x, piragua.full([1, 2, 1, 1], 2.0))
    assert (y.indices().tolist(), y.values().tolist()) == ([[0, 0], [7, 7], [8, 9]], [[6], [6]])
    nothing = piragua.zeros([1, 3, 3, 1]).to_sparse_coo(3)
    for convolve in (functional.conv2d, functional.subm_conv2d):
        assert convolve(nothing, piragua.ones([3, 3, 1, 2])).values().shape == [0, 2]


def test_pooling_sees_only_stored_values():
    x, is_stored = points(1, 4, 4, 4, 2)
    peaks = dense.max_pool3d(x + (is_stored - 1) * 99, 2, data_format="NDHWC")
    got = sparse.nn.MaxPool3D(2)(x.to_sparse_coo(4))
    assert_close(got.to_dense(), peaks * (peaks > -50).astype("float32"))


def test_batch_norm_counts_only_stored_values():
    x = points(1, 3, 3, 3, 2)[0].to_sparse_coo(4)
    layer, twin = sparse.nn.BatchNorm(2), piragua.nn.BatchNorm1D(2)
    assert_close(layer(x).values(), twin(x.values()))
    assert_close(layer._mean, twin._mean)
    both = sparse.nn.SyncBatchNorm.convert_sync_batchnorm(piragua.nn.LayerList([layer, twin]))
    assert list(map(type, both)) == [sparse.nn.SyncBatchNorm, piragua.nn.SyncBatchNorm]
    assert_close(both[0](x).values(), twin(x.values()))


@pytest.mark.parametrize(("sparse_dim", "axis"), [(2, 0), (2, 1), (2, 2), (3, -1)])
def test_softmax_leaves_out_what_is_not_stored(sparse_dim, axis):
    x, is_stored = points(3, 4, 2)
    expected = dense.softmax(x + (is_stored - 1) * 99, axis) * is_stored
    assert_close(functional.softmax(x.to_sparse_coo(sparse_dim), axis).to_dense(), expected)


def test_activations_keep_the_entries():
    x = to_tensor([[-2.0, 0.0, 9.0]]).to_sparse_csr()
    layers = sparse.nn.ReLU(), sparse.nn.ReLU6(), sparse.nn.LeakyReLU(0.5)
    assert [layer(x).values().tolist() for layer in layers] == [[0, 9], [0, 6], [-1, 9]]


def test_attention_is_among_the_pairs_that_every_mask_shows():
    inputs = [to_tensor(RANDOM.normal(size=(2, 2, 3, 4)), stop_gradient=False) for _ in range(3)]
    pattern, padding = piragua.ones([4, 3, 3]).tril(), to_tensor([[1, 0, 1], [1, 1, 0]])
    got = functional.attention(*inputs, pattern.to_sparse_csr(), padding)
    sees = (pattern[0] > 0) & (padding[:, None, None] > 0)
    expected = piragua.compat.nn.functional.scaled_dot_product_attention(*inputs, sees)
    assert_same_with_gradients(got, expected, inputs)


def test_what_is_not_supported_is_named():
    x = points(1, 2, 2, 2, 2)[0]
    with pytest.raises(ValueError, match="4 sparse axes and a dense one"):
        functional.max_pool3d(x.to_sparse_coo(5), 2)
    with pytest.raises(ValueError, match="weight must be"):
        functional.conv3d(x.to_sparse_coo(4), piragua.ones([1, 1, 1, 3, 1]))
    with pytest.raises(ValueError, match="groups"):
        sparse.nn.Conv2D(2, 2, 1, groups=2)
