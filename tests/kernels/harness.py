"""Runs a function as a plan whose every buffer ends at a page that must not be touched."""

import contextlib
import ctypes
import dataclasses
import mmap
import os

import numpy as np
import pytest

from piragua._src.codegen import pool
from piragua._src.compiler import Options, backends, compile, lowering, passes
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.kernels.cpu.schedule import CpuSchedule
from piragua._src.kernels.schedule import Check, Define, Jump, Launch, Schedule, Subroutine
from piragua._src.kernels.views import Address

each_target = pytest.mark.each_target
thorough = pytest.mark.skipif("not config.getoption('thorough')", reason="runs with --thorough")
needs_guard_pages = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")


def fenced(count, dtype, at_end):
    """Return memory that touches an unreadable page with its end, or else with its start."""
    size, page = count * dtype.itemsize, mmap.PAGESIZE
    inner = -(-size // page) * page
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + offset), page, 0) == 0
    array = block[page + (inner - size if at_end else 0) :][:size]
    array[:] = 0xFF  # NaN, so that reading what was never written shows
    return array.view(dtype)


class ThisProcess:
    """Where kernels run, unless a test has an emulator."""

    fenced = staticmethod(fenced)

    def __init__(self):
        self.functions = {}

    def address(self, array):
        return array.ctypes.data

    def address_of(self, subroutine, machine):
        return self.functions.setdefault(subroutine, subroutine.load(machine)).address

    def call(self, launch, machine, *arguments):
        function = launch.load(machine)
        ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(function.address)(*arguments)


@dataclasses.dataclass
class Lowered:
    """The launches of a function, for inputs in which -1 is an unknown size."""

    schedule: Schedule
    inputs: list
    outputs: list
    symbols: dict
    conditions: list

    @classmethod
    def of(cls, function, shapes, machine, dtype="float32", threads=2, precisions=()):
        kinds = [dtype] * len(shapes) if isinstance(dtype, str) else dtype
        pairs = enumerate(zip(shapes, map(dtypes.as_dtype, kinds), strict=True))
        metas = {str(number): Meta(tuple(shape), kind) for number, (shape, kind) in pairs}
        schedule = CpuSchedule(machine, threads)
        with using(grad_enabled=False), sizes.collecting_conditions() as conditions:
            program = trace(lambda *xs: as_list(function(*xs)), metas)
            options = Options(freeze_parameters=True, precisions=tuple(precisions))
            passes.run_passes(program, backends.for_target(machine), options)
            steps = [op for op in program.block.ops if op.results and op.inputs()]
            if not all(map(lowering.CPU.supports, steps)):
                raise NotImplementedError("it needs the interpreter")
            inputs, outputs = lowering.lower(program, schedule, lowering.CPU)
        values = program.inputs().values()
        symbols = {symbol: n for n, value in enumerate(values) for symbol in value.symbols}
        early = lowering.known_at_first(conditions, symbols.keys())
        return cls(schedule, inputs, outputs, symbols, early)

    @property
    def kernels(self):
        return [step.name for step in self.schedule.launches if isinstance(step, Launch)]

    def evaluator(self, arrays, late=()):
        def value_of(symbol):
            if symbol in late:
                return late[symbol]
            array = arrays[self.symbols[symbol]]
            return array.shape[symbol.index] if symbol.is_length else array.item(symbol.index)

        return sizes.Evaluator(value_of)

    def run(self, arrays, generator, host=None):
        """Run each launch in pieces that are cut at random, and return the outputs."""
        host = host or ThisProcess()
        size, at_end, memory = self.evaluator(arrays), generator.random() < 0.7, {}
        late = {}
        assert all(size(condition) >= 0 for condition in self.conditions)

        def held(storage):
            old, count = memory.get(storage), size(storage.count)
            if old is None or len(old) != count:
                memory[storage] = host.fenced(count, storage.dtype.numpy, at_end)
                if storage.varies and old is not None:
                    memory[storage][: len(old)] = old[:count]
                if storage.constant:
                    memory[storage][:] = storage.constant.memory()
            return memory[storage]

        def passed(x):
            if isinstance(x, Subroutine):
                return host.address_of(x, self.schedule.target)
            if not isinstance(x, Address):
                return size(x)
            return host.address(held(x.storage)) + size(x.offset) * x.dtype.itemsize

        def read(x):
            return held(x.storage)[size(x.offset)].item() if isinstance(x, Address) else size(x)

        for view, array in zip(self.inputs, arrays, strict=True):
            held(view.base.storage)[:] = array.ravel()
        scratch = host.fenced(pool.SCRATCH_BYTES, np.dtype(np.uint8), True)

        def call(launch):
            table = host.fenced(len(launch.arguments) + 1, np.dtype(np.int64), True)
            table[:] = [*map(passed, launch.arguments), 0]
            units = size(launch.units)
            edges = sorted({0, units, *generator.integers(0, units + 1, 3).tolist()})
            for start, stop in reversed(list(zip(edges, edges[1:], strict=False))):  # noqa: RUF007
                arguments = host.address(table), start, stop, host.address(scratch)
                host.call(launch, self.schedule.target, *arguments)

        steps, position = self.schedule.launches, 0
        while position < len(steps):
            step, position = steps[position], position + 1
            match step:
                case Launch():
                    call(step)
                case Check():
                    assert all(size(condition) >= 0 for condition in step.conditions)
                case Define():
                    late[step.symbol] = read(step.source)
                    size = self.evaluator(arrays, late)
                case Jump() if not any(map(read, step.arguments)):
                    position = step.target
        return [held(view.base.storage).reshape(size(view.shape)).copy() for view in self.outputs]


def as_list(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def on_reference_kernels(function, arrays):
    with using(grad_enabled=False, tuned=False):
        return [x._array for x in as_list(function(*map(wrap, arrays)))]


def assert_same(results, expected, tolerance=1e-4):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * scale)


def compiled(function, *shapes, dtype="float32", **options):
    metas = {str(n): Meta(tuple(shape), dtypes.as_dtype(dtype)) for n, shape in enumerate(shapes)}
    program = trace(lambda *xs: as_list(function(*xs)), metas)
    return compile(program, options=Options(**options))


@contextlib.contextmanager
def nothing_compiled():
    from piragua._src.codegen import machine

    before = set(machine._recent)
    yield
    assert set(machine._recent) == before
