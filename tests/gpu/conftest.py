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
        yield gpu.cupy()
        piragua.set_device("cpu")
