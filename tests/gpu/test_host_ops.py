"""The list of ops that visit the host is exact, and the docs and the profiler show it."""

import pathlib
import re

import numpy as np
import pytest

import piragua as pg
from piragua._src.amp import debugging  # noqa: F401
from piragua._src.compiler.lowering import CPU
from piragua._src.compiler.lowering.cuda import GPU
from piragua._src.core import gpu, trees
from piragua._src.dispatch import OPS, Tag, cache
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.state import using
from piragua._src.static import callbacks  # noqa: F401
from tests.gpu.conftest import on_stand_in
from tests.gpu.test_entries import CASES, on_device

HOST_OPS = [op.label for op in OPS.values() if Tag.HOST_KERNEL in op.tags]
WITHOUT_ENTRIES = {"check_numerics", "print", "py_func"}


@on_stand_in
def test_the_list_is_exact(cupy, monkeypatch, request):
    """An op needs the host if its kernel fails on CuPy's arrays, or gives NumPy's."""
    if not request.config.getoption("thorough"):
        pytest.skip("it runs every entry")
    found, for_call = set(), Kernel.for_call

    labels = {id(kernel): op.label for op in OPS.values() for kernel in op.kernels}

    def watched(kernel, tags, backend, metas):
        function, label = for_call(kernel, tags, backend, metas), labels[id(kernel)]

        def call(*args):
            try:
                answer = kernel.bound({**metas, "xp": cupy})(*args)
                if any(isinstance(x, np.ndarray) for x in trees.leaves(answer)):
                    found.add(label)
            except (TypeError, ValueError, AttributeError, NotImplementedError):
                found.add(label)
            return function(*args)

        return call if backend == "gpu" else function

    monkeypatch.setattr(Kernel, "for_call", watched)
    cache.clear()
    request.addfinalizer(cache.clear)
    pg.set_device("gpu")
    for _, case in CASES:
        for call in case.samples:
            with using(tuned=False):  # a generated kernel would hide the reference one
                call(case.function, [on_device(array, 0) for array in call.arrays])
    assert sorted(found | WITHOUT_ENTRIES) == sorted(HOST_OPS)


def listed_under(heading):
    page = (pathlib.Path(__file__).parents[2] / "docs" / "gpu.md").read_text()
    section = page.partition(f"## {heading}")[2].partition("\n## ")[0]
    rows = [line.split("|")[2] for line in section.splitlines() if line.startswith("|")]
    return sorted(re.findall(r"`(\w+)`", "".join(rows)))


def test_the_docs_have_the_list():
    assert listed_under("Ops that visit the host") == sorted(HOST_OPS)


def test_the_docs_list_every_other_op_that_only_the_cpu_has_a_rule_for():
    ops = [op for op in OPS.values() if CPU.has_rule_for(op) and not GPU.has_rule_for(op)]
    labels = {op.label for op in ops}.difference(HOST_OPS)
    assert listed_under("Ops that only the CPU has a generated kernel for") == sorted(labels)


def test_the_profiler_shows_a_visit(cupy):
    x = pg.eye(2, device="gpu")
    with pg.profiler.Profiler(on_trace_ready=lambda run: None) as run:
        inverse = pg.linalg.inv(x @ x)
        pg.linalg.inv(x.cpu())
    assert gpu.is_on_gpu(inverse._array)
    names = [span.name for span in run._recording.spans]
    assert names[:3] == ["matmul", "inverse (through the host)", "inverse"]
