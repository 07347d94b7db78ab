import numpy as np
import pytest

from piragua._src.core import buffers
from piragua._src.core.dtypes import bfloat16


def new(count, dtype=np.dtype(np.float32)):  # noqa: B008
    return buffers.empty((count,), dtype, (dtype.itemsize,), count * dtype.itemsize)


def test_a_block_is_used_again_only_when_its_last_view_is_gone():
    first = new(300_000)
    address, view = first.ctypes.data, first[5:]
    del first
    other = new(300_000)
    assert other.ctypes.data != address
    del view
    assert new(300_000).ctypes.data == address


@pytest.mark.parametrize("dtype", [np.dtype(bool), np.dtype(np.float64), bfloat16.numpy])
def test_the_dtype_is_kept(dtype):
    assert new(100_000, dtype).dtype is dtype


def test_changing_sizes_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(buffers, "_stock", stock := buffers._Stock())
    for count in np.random.default_rng(0).integers(20_000, 1_000_000, 200).tolist():
        new(count)
    assert stock.held < 2 * 4_000_000
    buffers.release()
    assert stock.held == 0


def test_a_view_of_a_view_keeps_its_block_from_other_arrays():
    view = new(100_000)[10:].reshape(10, -1).T
    assert not any(np.shares_memory(view, other) for other in [new(100_000) for _ in range(4)])
