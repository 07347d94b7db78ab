"""Loading object code into the process, and freeing it."""

import ctypes
import sys

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import elf, machine, target
from tests.kernels.harness import compiled

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(params=["own", "llvm"])
def linker(request, monkeypatch):
    def refuse(*args):
        raise NotImplementedError

    if request.param == "llvm":
        monkeypatch.setattr(elf, "Library", refuse)


def is_executable(address):
    with open("/proc/self/maps") as file:
        rows = [line.split() for line in file]
    spans = [[int(edge, 16) for edge in row[0].split("-")] for row in rows if "x" in row[1]]
    return any(start <= address < stop for start, stop in spans)


def test_constants_and_the_c_library_are_reached(linker):
    x = np.linspace(-2, 2, 37)
    program = compiled(lambda x: p.sin(x) * 1.2345 + p.cos(x), [37], dtype="float64")
    np.testing.assert_allclose(program(p.to_tensor(x))[0].numpy(), np.sin(x) * 1.2345 + np.cos(x))


@on_linux
def test_code_stays_until_its_last_holder_goes(linker):
    first, second = (machine.load("triple", lambda x: x * 3, 1, target.plainest()) for _ in "ab")
    address = first.address
    assert second.address == address
    del first
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(14) == 42
    del second
    assert not is_executable(address)


def test_code_outlives_the_linker_that_placed_it(monkeypatch):
    monkeypatch.setattr(machine, "_MAX_LINKS", 1)
    code = machine.object_code(
        machine.source(lambda x: x + 1, 1, target.plainest()), target.plainest()
    )
    functions = [machine._linked_by_llvm(code) for _ in range(3)]
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    assert [call(function.address)(1) for function in functions] == [2, 2, 2]


@on_linux
def test_linux_and_llvm_tell_of_the_same_processor():
    if (told := target._as_linux_tells()) is None:
        pytest.skip("only LLVM is asked here")
    used = target._AVX512 | set(target._LINUX_NAMES.values())
    assert told[1] & used == target._as_llvm_tells()[1] & used
