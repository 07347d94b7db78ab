"""Every op's entry, every scene and random programs, compiled for a GPU.

The stand-in is slow at this, so `--thorough` gives it a sample. A real GPU takes all, and so does
the stand-in with PIRAGUA_GPU_SAMPLE=1.
"""

import os

import numpy as np
import pytest

from piragua._src.autograd.engine import gradients
from piragua._src.compiler import compile
from piragua._src.core import gpu
from piragua._src.core.dtypes import as_dtype, int64
from piragua._src.core.meta import Meta
from piragua._src.dispatch import wrap
from piragua._src.dispatch.tracer import trace
from piragua._src.runtime.interpreter import Interpreter
from tests.fuzz.fuzzers.graphs import compute
from tests.gpu import scenes
from tests.gpu.conftest import IS_REAL
from tests.gpu.test_entries import CASES, variants
from tests.gpu.test_generators import assert_same_as_reference
from tests.kernels.harness import compiled
from tests.ops.harness import TOLERANCES, assert_close, program_of, tensors_of

ONE_IN = int(os.environ.get("PIRAGUA_GPU_SAMPLE", 1 if IS_REAL else 25))
SEEDS = int(os.environ.get("PIRAGUA_GPU_SEEDS", 12))


@pytest.fixture(autouse=True)
def thorough(request):
    if not request.config.getoption("thorough"):
        pytest.skip("needs --thorough")


def on_gpu(arrays):
    return [wrap(gpu.moved(array, 0)) for array in arrays]


ENTRIES = CASES[::ONE_IN]


@pytest.mark.parametrize("case", dict(ENTRIES).values(), ids=list(dict(ENTRIES)))
def test_entry(case, cupy):
    for call, arrays, dtype in variants(case):
        if IS_REAL or call in (case.samples[0], case.samples[-1]):
            expected = call(case.function, tensors_of(arrays))
            function = lambda *tensors: call(case.function, tensors)  # noqa: B023, E731
            program = compile(program_of(function, arrays, not case.fixed_sizes))
            for result, wanted in zip(program(*on_gpu(arrays)), expected, strict=True):
                assert result.meta == wanted.meta
                assert_close(gpu.to_host(result._array), wanted, TOLERANCES.get(dtype))


@pytest.mark.parametrize("make", scenes.SCENES[::ONE_IN])
def test_scene(make, cupy):
    for seed in range(SEEDS if IS_REAL else 1):
        scene = make(generator := np.random.default_rng(seed))
        program = compiled(
            scene.function, *scene.declared, dtype=scene.dtype, freeze_parameters=True
        )
        for arrays in (scene.draw(generator) for _ in range(3)):
            inputs = on_gpu(arrays)
            for _ in range(4 if IS_REAL else 1):  # the later runs are graphs
                results = [gpu.to_host(x._array) for x in program(*inputs)]
                assert_same_as_reference(results, scene, arrays)


@pytest.mark.parametrize("seed", range(50 // ONE_IN))
def test_random_program(seed, cupy):
    dtype, tolerance = [("float64", 1e-8), ("float32", 2e-3)][seed % 2]

    def function(trips, *inputs):
        for x in inputs:
            x.stop_gradient = False
        result = compute(seed, inputs, trips, 7)
        found = gradients([(result * 2).sin().sum()], inputs)
        return [result, *(grad for grad in found if grad is not None)]

    metas = {"trips": Meta((), int64)} | {name: Meta((-1, -1), as_dtype(dtype)) for name in "xyz"}
    program, generator = trace(function, metas), np.random.default_rng(seed)
    interpreter, on_any_device = Interpreter(program), compile(program)
    for shapes in ([(5, 12)] * 3, [(3, 19), (1, 19), (3, 1)]):
        arrays = [np.array(2), *(generator.normal(size=shape).astype(dtype) for shape in shapes)]
        expected = interpreter(*tensors_of(arrays))
        for result, wanted in zip(on_any_device(*on_gpu(arrays)), expected, strict=True):
            assert_close(gpu.to_host(result._array), wanted, tolerance)
