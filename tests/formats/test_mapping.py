"""Mapped weights, and what the safetensors library needs to load Paddle's tensors."""

import gc
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from piragua.base.core import frombuffer
from safetensors.numpy import save_file

import piragua as pg
from piragua._src.formats import mapping

WEIGHT = np.arange(6000, dtype="float32").reshape(2, 3000)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, files are read")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "MIN_MAPPED", 1000)
    save_file({"w": WEIGHT, "half": np.uint16([0x3F80])}, tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


def is_mapped(file):
    return str(file) in Path("/proc/self/maps").read_text()


@on_linux
def test_a_file_is_mapped_while_a_tensor_lives_and_never_written(file):
    content, state = file.read_bytes(), pg.load(file)
    assert state["half"].dtype == pg.bfloat16 and state["half"].item() == 1
    row = state.pop("w")[1]
    del state
    np.testing.assert_array_equal(row.scale_(2), 2 * WEIGHT[1])
    assert is_mapped(file) and file.read_bytes() == content
    del row
    gc.collect()
    assert not is_mapped(file)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: pg.save({"w": pg.zeros([1])}, file, safetensors=True),
        lambda file: save_file({"w": np.zeros(1)}, file),
        lambda file: file.write_bytes(b""),
        lambda file: os.truncate(file, 0),
        lambda file: shutil.copy(__file__, file),
    ],
)
def test_writing_over_a_mapped_file_loses_nothing(file, write):
    weight, expected = pg.load(file)["w"], WEIGHT.copy()
    weight[0, 0] = expected[0, 0] = -1
    write(file)
    np.testing.assert_array_equal(weight, expected)


def test_a_state_is_saved_into_the_file_that_it_came_from(file):
    state = pg.load(file)
    with file.open("wb") as stream:
        pg.save(state, stream)
    np.testing.assert_array_equal(pg.load(file)["w"], WEIGHT)


def test_slices_of_a_storage(tmp_path):
    np.arange(8, dtype="int32").tofile(path := tmp_path / "numbers")
    storage = pg.MmapStorage(path, 32)
    assert storage.get_slice("int32", 4, 7).tolist() == [1, 2, 3]
    assert storage.get_slice(start=24, stop=99).view(pg.int32).tolist() == [6, 7]
    assert storage.get_slice("int32", 1, 2).tolist() == [1 << 24]
    with pytest.raises(ValueError, match="32 bytes do not hold 9 elements"):
        storage.get_slice("int32", 0, 9)
    with pytest.raises(ValueError, match="lacks 1 bytes"):
        pg.MmapStorage(path, 33)


def test_a_tensor_shares_a_buffer_that_can_be_written():
    shared, constant = bytearray(4), bytes(4)
    for buffer in (shared, constant):
        frombuffer(buffer, pg.int16, 1, 2).fill_(1)
    assert (shared, constant) == (b"\0\0\1\0", b"\0\0\0\0")
    with pytest.raises(ValueError, match="3 bytes do not hold"):
        frombuffer(bytes(3), pg.int16)
