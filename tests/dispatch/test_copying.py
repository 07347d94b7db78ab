"""Large eager calls that only move data give what NumPy does."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.dispatch import copying
from piragua._src.dispatch.state import using
from piragua._src.runtime import copies
from tests.kernels.harness import fenced, needs_guard_pages, nothing_compiled

VIEWS = {
    "whole": lambda x: x,
    "reversed": lambda x: x[::-1, :, ::-1],
    "spaced": lambda x: x[:, ::2, ::3],
    "transposed": lambda x: x.transpose(2, 0, 1),
    "short rows": lambda x: x.transpose(1, 2, 0),
    "repeated": lambda x: np.broadcast_to(x[..., None], (*x.shape, 2)),
}


@needs_guard_pages
@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "complex64"])
@pytest.mark.parametrize("name", VIEWS)
def test_a_plan_copies_between_any_strides(name, dtype):
    for at_end in (False, True):
        whole = fenced(3 * 21 * 37, np.dtype(dtype), at_end)
        whole[:] = np.random.default_rng(0).integers(0, 5, whole.size)
        source = VIEWS[name](whole.reshape(3, 21, 37))
        result = fenced(source.size, source.dtype, at_end).reshape(source.shape)
        result = result[::-1] if at_end else result
        assert copies.copy(source, result)
        np.testing.assert_array_equal(result, source)


def test_a_new_shape_compiles_nothing():
    p.concat([p.ones([400, 300])] * 2, 1).clone()
    with nothing_compiled():
        p.concat([p.ones([390, 311])] * 2, 1).clone()


def test_an_overlapping_copy_reads_before_it_writes():
    x = np.arange(2 * copying.MIN_COPIED)
    copying.copy_into(x[1:], x[:-1])
    np.testing.assert_array_equal(x[1:], np.arange(x.size - 1))


def written(x):
    x = x.clone()
    x[1:, ::-1] = x[0] + 1
    return x


CALLS = {
    "flip": lambda x: p.flip(x, [0, 1]),
    "roll": lambda x: p.roll(x, [3, -200], [0, 1]),
    "tile": lambda x: p.tile(x, [2, 2]),
    "stack": lambda x: p.stack([x, x + 1], 2),
    "many parts": lambda x: p.stack(p.unbind(x), 1),
    "diagonal": lambda x: p.diag_embed(x[:, :20], 1),
    "full": lambda x: p.full_like(x, 300, "uint8"),
    "slice": lambda x: p.slice_scatter(x, x[:, :100], [1], [1], [200], [2]),
    "write": written,
    "triangles": lambda x: p.tril(x, -7) + p.triu(x, 2**40),
}


@pytest.mark.parametrize("name", CALLS)
def test_matches_the_reference(name):
    x = p.arange(400 * 350, dtype="int32").reshape([400, 350])
    with using(tuned=False):
        expected = CALLS[name](x).numpy()
    for _ in range(3):  # the last runs a thunk
        np.testing.assert_array_equal(CALLS[name](x).numpy(), expected, strict=True)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_large_padding_matches_that_of_each_small_image(mode):
    x = p.randint(0, 9, [40, 9, 10, 7, 8]).astype("float32")
    x.stop_gradient = False

    def with_gradient(images, data_format):
        padded = F.pad(images, [2, 1, 0, 0, 0, 3], mode, 5.0, data_format)
        return padded, p.grad(padded * padded, images)[0]

    for data_format in ("NCDHW", "NDHWC"):
        halves = [with_gradient(half, data_format) for half in p.split(x, 2)]
        for whole, *parts in zip(with_gradient(x, data_format), *halves, strict=True):
            np.testing.assert_array_equal(whole.numpy(), p.concat(parts).numpy(), strict=True)


def test_joining_keeps_channels_last():
    x = F.max_pool2d(p.randn([2, 32, 100, 100]), 2)
    joined = p.concat([x, x], 1)
    assert joined._array.transpose(0, 2, 3, 1).flags.c_contiguous
    np.testing.assert_array_equal(joined.numpy(), np.concatenate([x.numpy()] * 2, 1))
