"""A step that adds to a cache does so in place, and its results stay those of `concat`."""

import numpy as np
import pytest

import piragua as paddle
from piragua import inference
from piragua.static import InputSpec

SPECS = [InputSpec([2, 3, None, 4], name="cache"), InputSpec([2, 3, None, 4], name="new")]


def step(cache, new):
    longer = paddle.concat([cache, new * 2], 2)
    return longer, longer.sum(2) + cache.shape[2]


def part(seed, length=1):
    values = np.random.default_rng(seed).integers(1, 99, (2, 3, length, 4))
    return paddle.to_tensor(values, "float32")


def address(tensor):
    return tensor._array.ctypes.data


@pytest.fixture(scope="module", params=["to_static", "predictor"])
def compiled(request, tmp_path_factory):
    function = paddle.jit.to_static(step, SPECS, full_graph=True)
    if request.param == "to_static":
        return function
    path = str(tmp_path_factory.mktemp("step") / "step")
    paddle.jit.save(function, path)
    config = inference.Config(f"{path}.json", f"{path}.pdiparams")
    inference.create_predictor(config)  # so that the next comes from the disk cache
    predictor = inference.create_predictor(config)
    return lambda *inputs: predictor.run(inputs)


@pytest.fixture
def pair(compiled):
    """Two caches that share memory."""
    older, _ = compiled(part(0, 2), part(1))
    newer, _ = compiled(older, part(2))
    assert address(older) == address(newer)
    return older, newer


def test_a_cache_rarely_moves_and_older_ones_never_change(compiled):
    caches, expected = [part(0, 0)], [part(0, 0)]
    for seed in range(60):
        new = part(seed, 1 + seed % 3 * 8)
        (cache, total), (eager, eager_total) = compiled(caches[-1], new), step(expected[-1], new)
        np.testing.assert_array_equal(total, eager_total)
        caches.append(cache)
        expected.append(eager)
    assert 1 < len(set(map(address, caches[1:]))) < 6
    for cache, eager in zip(caches, expected, strict=True):
        np.testing.assert_array_equal(cache, eager)


def test_two_beams_from_one_cache(compiled, pair):
    older, newer = pair
    other, _ = compiled(older, part(3))
    np.testing.assert_array_equal(other, step(older, part(3))[0])
    np.testing.assert_array_equal(newer, step(older, part(2))[0])


WRITES = {
    "item": lambda x: x.__setitem__(..., 0),
    "in place": lambda x: x.scale_(0),
    "view": lambda x: x.transpose([1, 0, 2, 3]).zero_(),
    "detached": lambda x: x.detach().zero_(),
    "set_value": lambda x: x.set_value(np.zeros(x.shape, "float32")),
    "array": lambda x: np.asarray(x, copy=False).fill(0),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("which", [0, 1])
def test_a_write_shows_only_in_its_own_tensor(compiled, pair, write, which):
    written, other = pair[which], pair[1 - which]
    before = other.numpy()
    write(written)
    assert not written.numpy().any()
    np.testing.assert_array_equal(other, before)
    assert not compiled(written, part(4))[0].numpy()[:, :, :-1].any()


def test_a_cache_that_is_also_read_or_grows_along_another_axis(pair):
    def across(cache):
        longer = paddle.concat([cache, cache + 1, cache], 1)
        return longer.flatten(), longer

    function = paddle.jit.to_static(across, [InputSpec([2, None, None, 4])], full_graph=True)
    for result, eager in zip(function(pair[1]), across(pair[1].clone()), strict=True):
        np.testing.assert_array_equal(result, eager)
