"""Large eager calls that index, sort or scan, and their gradients, against the reference."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.dispatch.state import using
from tests.kernels.harness import assert_same, compiled, nothing_compiled, on_reference_kernels

CALLS = {
    "embedding": lambda x, i: F.embedding(i[:, :2], x),
    "two indices": lambda x, i: x[i, i[0] - 100],
    "take_along_axis": lambda x, i: p.take_along_axis(x, i, 1),
    "broadcast row": lambda x, i: p.take_along_axis(x[:1], i, 1),
    "put_along_axis": lambda x, i: p.put_along_axis(x, i, x * 2, 0),
    "corner": lambda x, i: p.scatter_reduce(x, 1, i[:50], x + 1, "amax", include_self=False),
    "messages": lambda x, i: p.geometric.send_u_recv(x, i[:, 0], i[:, 1], "mean", 140),
    "segments": lambda x, i: p.geometric.segment_max(x, p.sort(i[:, 0])),
    "mask": lambda x, i: x[i > 60],
    "repeats": lambda x, i: p.repeat_interleave(x, i[0] % 3, 1),
    "unique": lambda x, i: x[p.unique(i, return_inverse=True)[1][:9]],
    "slices": lambda x, i: p.roll(p.tile(x, [4, 2])[::-1], 5, 1)[:, 3:],
    "median": lambda x, i: p.median(x, 0) + p.kthvalue(x, 40, 0)[0],
    "histogram": lambda x, i: x[0, :50] * p.histogram(x, 50, -1, 2).astype("float32"),
    "topk": lambda x, i: p.topk(x, 7, 0)[0],
    "cumsum": lambda x, i: p.cumsum(x, 1),
    "cumprod": lambda x, i: p.cumprod(x / 50 + 1, 0),
    "logcumsumexp": lambda x, i: p.logcumsumexp(x, 1),
}


def with_gradients(function):
    generator = np.random.default_rng(0)
    x = p.to_tensor(generator.normal(size=(150, 130)).astype("float32"), stop_gradient=False)
    y = function(x, p.to_tensor(generator.integers(0, 130, x.shape)))
    (first,) = p.grad(y * y, x)
    return [y.numpy(), first.numpy()]


@pytest.mark.parametrize("name", CALLS)
def test_matches_the_reference(name):
    with using(tuned=False):
        expected = with_gradients(CALLS[name])
    assert_same(with_gradients(CALLS[name]), expected, 1e-5)


def test_a_gradient_can_be_differentiated():
    x = p.randn([150, 130])
    x.stop_gradient, index = False, p.randint(0, 130, x.shape)
    (first,) = p.grad(p.take_along_axis(x, index, 1) ** 2, x, create_graph=True)
    uses = F.one_hot(index, 130).sum(1)
    assert p.equal_all(p.grad(first, x)[0], 2 * uses)


def test_a_new_count_compiles_nothing():
    x = p.randn([150, 130])
    labels = p.topk(x, 120)[1]
    F.one_hot(labels, 131), p.tril(x, 1)
    with nothing_compiled():
        p.topk(x, 125), F.one_hot(labels, 140), p.tril(x, -3)


def test_a_negative_count_gives_the_usual_error():
    with pytest.raises(ValueError, match="a count is negative"):
        p.repeat_interleave(p.ones([2, 20_000]), p.to_tensor([3, -1]), 0)


def test_distinct_values_are_found_in_one_plan():
    def function(x):
        found = [*p.unique(x, True, True, True), *p.unique_consecutive(x, True, True)]
        return [*found, p.ones_like(found[3])]

    program = compiled(function, [-1])
    assert program.wiring is not None
    for length in (300, 1, 0):
        x = np.random.default_rng(0).integers(-3, 4, length).astype("float32")
        x[5::17] = np.nan
        results = [y.numpy() for y in program(p.to_tensor(x))]
        assert_same(results, on_reference_kernels(function, [x]), 0)


def test_grad_shares_memory_with_no_seed_and_no_other_gradient():
    x, y, seed = (p.ones([3]) for _ in range(3))
    x.stop_gradient = y.stop_gradient = False
    for output in (x + y, (x + y) * 2):
        arrays = [each._array for each in (seed, *p.grad(output, [x, y], seed))]
        assert not any(np.shares_memory(arrays[n - 1], arrays[n]) for n in range(3))


@pytest.mark.parametrize("offset", [-3, 0, 2])
def test_the_triangle_of_a_long_matrix(offset):
    wide = np.random.default_rng(0).normal(size=(2, 5, 14000)).astype("float32")
    for name, array in (("tril", wide), ("triu", wide.swapaxes(-1, -2).copy())):
        x = p.to_tensor(array, stop_gradient=False)
        y, expected = getattr(p, name)(x, offset), getattr(np, name)(array, offset)
        assert np.array_equal(y.numpy(), expected)
        assert np.array_equal(p.grad(y, x, x.detach())[0].numpy(), expected)


def test_a_large_reshape_copies_only_what_it_cannot_view():
    array = np.arange(3 << 16, dtype="float32").reshape(3, 256, 256)
    x = p.to_tensor(array)
    pixels, rows = x.transpose([1, 2, 0]).reshape([-1]), x[:, :, 1:].reshape([768, 255])
    x[0, 0, 1] = -1
    assert np.array_equal(pixels.numpy(), array.transpose(1, 2, 0).ravel())
    assert rows[0, 0] == -1


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "bfloat16"])
def test_narrow_parts_are_joined_in_one_pass(dtype):
    x = p.randint(0, 2, [3, 1501, 40]).astype(dtype)
    for parts in ([x, x[..., 3:6], x[..., :0], x.flip([0])[:, ::-1, 5:]], [x, x[..., ::2]]):
        expected = np.concatenate([part.numpy() for part in parts], 2)
        assert np.array_equal(p.concat(parts, 2).numpy(), expected)
