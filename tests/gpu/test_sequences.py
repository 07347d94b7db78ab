"""Sequences on a GPU: the kernels on rows and offsets, and a whole model."""

import numpy as np
import pytest

from piragua import inference
from piragua._src.codegen import target
from piragua._src.compiler import lowering
from piragua._src.compiler.lowering.cuda import GPU
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32, int64
from piragua._src.core.meta import Meta
from piragua._src.dispatch.tracer import trace
from piragua._src.kernels.cuda.schedule import GpuSchedule
from piragua._src.ops import ragged
from tests.formats.legacy import tagger
from tests.gpu.test_generators import assert_compiles, needs_nvrtc, run_fenced
from tests.inference.test_sequences import assert_agree, create
from tests.kernels.harness import Lowered, assert_same, on_reference_kernels
from tests.kernels.test_sequences import BAD_OFFSETS, LENGTHS, offsets_of, owners


def all_kernels(x, offsets):
    pooled = [ragged.ragged_pool(x, offsets, kind, 7.0) for kind in ("SQRT", "MIN", "LAST")]
    return [*pooled, ragged.ragged_softmax(x[:, :1], offsets), *owners(x, offsets)]


@pytest.fixture(scope="module")
def plan():
    metas = {"x": Meta((-1, 8), float32), "offsets": Meta((-1,), int64)}
    schedule = GpuSchedule(target.cuda(), 1)
    with sizes.collecting_conditions() as conditions:
        program = trace(all_kernels, metas)
        inputs, outputs = lowering.lower(program, schedule, GPU)
    values = program.inputs().values()
    symbols = {symbol: n for n, value in enumerate(values) for symbol in value.symbols}
    return Lowered(schedule, inputs, outputs, symbols, conditions)


def test_kernels_match_the_reference(cupy, plan):
    generator = np.random.default_rng(0)
    for lengths in LENGTHS:
        arrays = [generator.normal(size=(sum(lengths), 8)).astype("float32"), offsets_of(lengths)]
        assert_same(run_fenced(plan, arrays, generator), on_reference_kernels(all_kernels, arrays))


def test_bad_offsets_stay_in_bounds_and_fail_the_run(cupy, plan):
    generator = np.random.default_rng(0)
    for offsets in BAD_OFFSETS:
        with pytest.raises(AssertionError, match="a kernel found a fault"):
            run_fenced(plan, [np.ones((6, 8), "float32"), np.array(offsets)], generator)


@needs_nvrtc
def test_kernels_compile(plan):
    for launch in plan.schedule.launches:
        assert_compiles(launch)


def test_a_predictor(cupy, tmp_path, request):
    if not request.config.getoption("thorough"):
        pytest.skip("needs --thorough")
    paths = tagger().save(tmp_path)
    config = inference.Config(*paths)
    config.enable_use_gpu(100, 0)
    assert_agree(inference.create_predictor(config), create(paths, False), range(9), [[0, 0, 4, 9]])
