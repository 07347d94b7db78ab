"""The GPU that these tests run on: the stand-in, or with PIRAGUA_TEST_GPU=1 a real one."""

import contextlib
import os

import pytest

import piragua
from piragua._src.core import gpu
from tests.gpu import standin

IS_REAL = os.environ.get("PIRAGUA_TEST_GPU") == "1"
on_stand_in = pytest.mark.skipif(IS_REAL, reason="it needs two GPUs, or the stand-in's refusals")


@pytest.fixture
def cupy():
    with contextlib.nullcontext() if IS_REAL else standin.installed():
        module = gpu.cupy()
        if IS_REAL and os.environ.get("PIRAGUA_GPU_POOL") == "0":
            module.cuda.set_allocator(None)
        yield module
        piragua.set_device("cpu")
        _check_context(module)


def _check_context(cupy):
    """After a fault in a kernel all of CUDA fails in this process, so xdist must start another."""
    try:
        cupy.cuda.Device().synchronize()
    except RuntimeError:
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise
