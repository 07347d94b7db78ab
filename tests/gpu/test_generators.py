"""Every CUDA generator: its source compiles with NVRTC, and run on the CPU it is right.

The default run takes one scene. `--thorough` takes all, each from PIRAGUA_GPU_SEEDS seeds.
"""

import contextlib
import os

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import nvrtc, target
from piragua._src.compiler import backends, lowering, passes
from piragua._src.compiler.lowering.cuda import GPU
from piragua._src.compiler.options import Options
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.kernels.cuda import grid, products
from piragua._src.kernels.cuda.schedule import GpuSchedule
from piragua._src.kernels.views import Address
from piragua._src.ops.elementwise import Elementwise
from piragua._src.runtime import cuda as runtime
from tests.gpu import scenes, standin
from tests.kernels.harness import Lowered, as_list, assert_same, fenced, on_reference_kernels
from tests.ops.harness import SPECIAL_VALUES, assert_close, program_of

SEEDS = int(os.environ.get("PIRAGUA_GPU_SEEDS", 3))
TOLERANCES = {"float16": 1e-2, "bfloat16": 8e-2}


def lowered(scene, shapes):
    metas = {str(n): Meta(tuple(x), dtypes.as_dtype(scene.dtype)) for n, x in enumerate(shapes)}
    schedule = GpuSchedule(target.cuda(), 1)
    with using(grad_enabled=False), sizes.collecting_conditions() as conditions:
        program = trace(lambda *xs: as_list(scene.function(*xs)), metas)
        passes.run_passes(program, backends.for_device(0), Options(freeze_parameters=True))
        inputs, outputs = lowering.lower(program, schedule, GPU)
    values = program.inputs().values()
    symbols = {symbol: n for n, value in enumerate(values) for symbol in value.symbols}
    return Lowered(schedule, inputs, outputs, symbols, conditions)


def run_fenced(plan, arrays, generator):
    """Return the outputs. Each storage starts at a guard page, or ends within 16 bytes of one."""
    size, at_end, memory = plan.evaluator(arrays), generator.random() < 0.7, {}
    assert all(size(condition) >= 0 for condition in plan.conditions)

    def held(storage):
        if storage not in memory:
            count, multiple = size(storage.count), 16 // storage.dtype.itemsize
            memory[storage] = fenced(count + -count % multiple, storage.dtype.numpy, at_end)
            if storage.constant:
                memory[storage][:count] = storage.constant.memory()
        return memory[storage][: size(storage.count)]

    def passed(x):
        if not isinstance(x, Address):
            return size(x)
        return held(x.storage).ctypes.data + size(x.offset) * x.dtype.itemsize

    for view, array in zip(plan.inputs, arrays, strict=True):
        held(view.base.storage)[:] = array.ravel()
    held(plan.schedule.fault.base.storage)[:] = 0
    with standin.installed() as cupy:
        calls = list(map(runtime.loaded, plan.schedule.launches))
        for launch, call in zip(plan.schedule.launches, calls, strict=True):
            blocks = min(size(launch.units), int(generator.choice([2, 1000])))
            call(blocks, tuple(map(passed, launch.arguments)), 0, cupy.cuda.Stream.null)
    assert not held(plan.schedule.fault.base.storage)[0], "a kernel found a fault"
    for storage, whole in memory.items():
        assert (whole[size(storage.count) :].view(np.uint8) == 0xFF).all(), "a write past the end"
    return [held(view.base.storage).reshape(size(view.shape)).copy() for view in plan.outputs]


def drawn(make, request, count):
    """Yield scenes, each with its plan, its generator and whether its sizes are known."""
    is_thorough = request.config.getoption("thorough")
    if not is_thorough and make is not scenes.attention:
        pytest.skip("needs --thorough")
    for seed in range(count * (4 if make is scenes.halves else 1) if is_thorough else 1):
        generator = np.random.default_rng(seed)
        scene = make(generator)
        first = scene.draw(generator)
        if seed % 3 == 2:
            yield scene, lowered(scene, [x.shape for x in first]), generator, [first]
        else:
            others = [scene.draw(generator) for _ in range(2)]
            yield scene, lowered(scene, scene.declared), generator, [first, *others]


def assert_same_as_reference(results, scene, arrays):
    expected = on_reference_kernels(scene.function, arrays)
    assert [x.dtype for x in results] == [x.dtype for x in expected]
    results, expected = (
        [x.astype("float32") if x.dtype.name in TOLERANCES else x for x in group]
        for group in (results, expected)
    )
    assert_same(results, expected, TOLERANCES.get(scene.dtype, 1e-4))


@pytest.mark.parametrize("make", scenes.SCENES)
def test_matches_the_reference(make, request):
    for scene, plan, generator, draws in drawn(make, request, SEEDS):
        for arrays in draws:
            assert_same_as_reference(run_fenced(plan, arrays, generator), scene, arrays)


def assert_compiles(launch):
    for architecture in ("sm_80", "sm_90") if launch.generator is not products.cublas else ():
        code = nvrtc.compiled(grid.source(launch), architecture)
        assert code.startswith(b"\x7fELF") and grid.symbol(launch).encode() in code


needs_nvrtc = pytest.mark.skipif(not nvrtc.is_installed(), reason="needs the extra nvrtc")


@needs_nvrtc
@pytest.mark.parametrize("make", scenes.SCENES)
def test_compiles_with_nvrtc(make, request):
    for _, plan, _, _ in drawn(make, request, 1):
        for launch in plan.schedule.launches:
            assert_compiles(launch)


def all_functors(dtype):
    """Return a scene with each elementwise op that takes `dtype`, and can be generated."""
    ops = {op for op in OPS.values() if isinstance(op, Elementwise) and "pd_op" in op.name}
    chosen = []
    for op in sorted(ops, key=lambda op: op.name):
        with contextlib.suppress(TypeError):  # it takes other dtypes, or needs attributes
            program = program_of(applying([op]), [np.ones(2, dtypes.as_dtype(dtype).numpy)] * 2)
            steps = [x for x in program.block.ops if x.results and x.operands]
            chosen += [op] if all(map(GPU.supports, steps)) else []
    assert len(chosen) > (50 if "float" in dtype else 10)
    return scenes.Scene(applying(chosen), [[9, 8], [8]], dtype=dtype)


def applying(ops):
    def function(x, y):
        x = p.maximum(x, x)  # ops on one result share a kernel
        return [op(*(x, y)[: len(op.operand_names)]) for op in ops]

    return function


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64"])
def test_every_functor(dtype, request):
    if not request.config.getoption("thorough"):
        pytest.skip("needs --thorough")
    scene, generator = all_functors(dtype), np.random.default_rng(0)
    values = SPECIAL_VALUES if "float" in dtype else np.array([0, 1, -1, 2, 7, -5, 100, 127, -128])
    arrays = [np.repeat(values[:, None], 8, 1).astype(dtype), values[1:].astype(dtype)]
    plan = lowered(scene, scene.shapes)
    expected = on_reference_kernels(scene.function, arrays)
    for result, wanted in zip(run_fenced(plan, arrays, generator), expected, strict=True):
        assert_close(result, wanted)
    for launch in plan.schedule.launches:
        assert_compiles(launch)
