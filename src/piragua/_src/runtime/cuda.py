"""Plans for a GPU. Sizes are worked out in Python, once for each set, and runs replay as graphs."""

from __future__ import annotations

import functools
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from piragua._src.codegen import nvrtc
from piragua._src.core import gpu, sizes
from piragua._src.core.sizes import Size, Symbol
from piragua._src.kernels.constants import Constant
from piragua._src.kernels.cuda import grid, products
from piragua._src.kernels.schedule import Launch, Passed, Schedule
from piragua._src.kernels.views import Address, Storage, View
from piragua._src.runtime import cublas, planning
from piragua._src.runtime.graphs import Graphs

_log = logging.getLogger("piragua.compile")
_ALIGNMENT = 256
_MAX_BLOCKS = 2**31 - 1
_MIN_IN_GRAPH = 3  # launches
_MAX_SIZES = 64  # that a plan remembers
_functions: dict[tuple[str, int], Any] = {}


class _Sized(NamedTuple):
    """A plan for some sizes. An argument is an offset from one of the addresses of a run."""

    shapes: list[tuple[int, ...]]  # of the inputs, and then of the outputs
    arena_bytes: int
    blocks: list[int]
    arguments: list[list[tuple[int, int]]]
    graphs: Graphs[Any]


class GpuPlan:
    """Runs a schedule on the current stream of its GPU. It is made and called as a `Plan` is."""

    def __init__(
        self,
        schedule: Schedule,
        inputs: Sequence[View],
        outputs: Sequence[View],
        symbols: Mapping[Symbol, int],
        conditions: Iterable[Size],
    ) -> None:
        self._steps = steps = [step for step in schedule.launches if isinstance(step, Launch)]
        self.launches = [step.name for step in steps]
        self._device, self._inputs, self._outputs = schedule.target.device, inputs, outputs
        self._conditions = tuple(dict.fromkeys(conditions))
        used = {x.storage: None for step in steps for x in step.arguments if isinstance(x, Address)}
        numbers = [x.offset if isinstance(x, Address) else x for s in steps for x in s.arguments]
        numbers += [x.count for x in used] + [step.units for step in steps]
        shapes = (view.shape for view in (*inputs, *outputs))
        needed = sizes.symbols_in((*numbers, *self._conditions, *shapes))
        self._unknowns = {symbol: symbols[symbol] for symbol in needed}
        self._orders = [_order(view) for view in (*inputs, *outputs)]
        given = {view.base.storage: number for number, view in enumerate(inputs)}
        self._donors = [given.get(view.base.storage) for view in outputs]
        self._may_fail = schedule.fault.base.storage in used
        ends = [*inputs, *outputs, *[schedule.fault] * self._may_fail]
        self._outside = [*(view.base.storage for view in ends), *(x for x in used if x.constant)]
        self._places = planning.assign_places(steps, set(self._outside))
        with gpu.selected(self._device):
            self._functions = list(map(loaded, steps))
            self._constants = [_uploaded(x.constant) for x in used if x.constant]
            gpu.cupy().cuda.get_current_stream().synchronize()  # any stream may now read them
        self._sized = functools.lru_cache(_MAX_SIZES)(self._measure)

    def _measure(self, unknowns: tuple[int, ...]) -> _Sized | None:
        size = sizes.Evaluator(dict(zip(self._unknowns, unknowns, strict=True)).__getitem__)
        try:
            if any(size(condition) < 0 for condition in self._conditions):
                return None
        except ZeroDivisionError:
            return None
        # The addresses of a run are 0, the arena's, and then those of what is outside it.
        places: dict[Storage, tuple[int, int]] = {x: (n, 0) for n, x in enumerate(self._outside, 2)}
        end = cublas.WORKSPACE if products.cublas.__name__ in self.launches else 0
        for group in self._places:
            places |= dict.fromkeys(group, (1, end))
            largest = max(size(x.count) * x.dtype.itemsize for x in group)
            end += sizes.ceil_divide(largest, _ALIGNMENT) * _ALIGNMENT

        def parts(argument: Passed) -> tuple[int, int]:
            if not isinstance(argument, Address):
                return 0, size(argument)
            base, start = places[argument.storage]
            return base, start + size(argument.offset) * argument.dtype.itemsize

        blocks = [min(size(step.units), _MAX_BLOCKS) for step in self._steps]
        arguments = [list(map(parts, step.arguments)) for step in self._steps]
        shapes = [size(view.shape) for view in (*self._inputs, *self._outputs)]
        return _Sized(shapes, end, blocks, arguments, Graphs())

    def __call__(
        self, inputs: Sequence[Any], threads: int | None = None, times: Counter[Any] | None = None
    ) -> list[Any] | None:
        """Return the outputs, or None if the plan does not hold for these inputs.

        It waits for the GPU only if it has indices to check, or sizes to read from data.
        """
        cupy = gpu.cupy()
        with gpu.selected(self._device):
            sized = self._sized(tuple(_unknown(x, inputs[n]) for x, n in self._unknowns.items()))
            if sized is None or sized.shapes[: len(inputs)] != [x.shape for x in inputs]:
                return None
            ends = list(map(_dense, inputs, self._orders))
            for view, donor in zip(self._outputs, self._donors, strict=True):
                form = sized.shapes[len(ends)], view.dtype.numpy, self._orders[len(ends)]
                ends.append(_empty(*form) if donor is None else ends[donor])
            faults = [cupy.zeros(1, "int64")] if self._may_fail else []
            # CuPy's pool hands freed memory only to later work on the same stream.
            arrays = [cupy.empty(sized.arena_bytes, "uint8"), *ends, *faults]
            addresses = (0, *(array.data.ptr for array in (*arrays, *self._constants)))
            self._run(sized, addresses, cupy.cuda.get_current_stream(), times)
            return None if faults and faults[0].item() else ends[len(inputs) :]

    def _run(self, sized: _Sized, addresses: tuple[int, ...], stream: Any, times: Any) -> None:
        """A graph holds addresses, which the pool soon repeats. So it needs no memory or copies."""
        graph = None
        if times is None and len(self._steps) >= _MIN_IN_GRAPH:
            graph = sized.graphs.for_run(addresses, lambda: self._captured(sized, addresses))
        if graph is None:
            self._launch(sized, addresses, stream, times)
        else:
            graph.launch(stream)

    def _captured(self, sized: _Sized, addresses: tuple[int, ...]) -> Any:
        recorder = gpu.cupy().cuda.Stream(non_blocking=True)  # the default one cannot capture
        recorder.begin_capture()
        try:
            self._launch(sized, addresses, recorder, None)
        finally:
            graph = recorder.end_capture()
        return graph

    def _launch(self, sized: _Sized, addresses: tuple[int, ...], stream: Any, times: Any) -> None:
        for number, function in enumerate(self._functions):
            values = tuple([addresses[base] + offset for base, offset in sized.arguments[number]])
            before = time.perf_counter()
            function(sized.blocks[number], values, addresses[1], stream)
            if times is not None:
                stream.synchronize()
                times[self, number] += time.perf_counter() - before


def _unknown(symbol: Symbol, array: Any) -> int:
    return array.shape[symbol.index] if symbol.is_length else gpu.to_host(array).item(symbol.index)


def _order(view: View) -> tuple[int, ...] | None:
    return None if view.is_dense() else view.order()


def _empty(shape: tuple[int, ...], dtype: Any, order: tuple[int, ...] | None) -> Any:
    if order is None:
        return gpu.cupy().empty(shape, dtype)
    memory = gpu.cupy().empty([shape[axis] for axis in order], dtype)
    return memory.transpose([order.index(axis) for axis in range(len(order))])


def _dense(array: Any, order: tuple[int, ...] | None) -> Any:
    """Return an input on this GPU, without gaps, and where vectors can be loaded from it."""
    array = gpu.moved(array, gpu.cupy().cuda.runtime.getDevice())
    if (array.transpose(order) if order else array).flags.c_contiguous and not array.data.ptr % 16:
        return array
    copy = _empty(array.shape, array.dtype, order)
    copy[...] = array
    return copy


def loaded(launch: Launch) -> Callable[[int, tuple[int, ...], int, Any], None]:
    """Return what queues a launch on this GPU, given blocks, arguments, workspace and stream."""
    cuda = gpu.cupy().cuda
    device = cuda.Device()
    if launch.generator is products.cublas:
        return functools.partial(_multiply, cublas.handle(device.id), launch)
    if (launch.description, device.id) not in _functions:
        _log.debug("loading %s", launch.description)
        architecture = nvrtc.architecture_for(int(device.compute_capability))
        module = cuda.Module()
        module.load(nvrtc.compiled(grid.source(launch), architecture))
        _functions[launch.description, device.id] = module.get_function(grid.symbol(launch))
    function = _functions[launch.description, device.id]
    return lambda blocks, values, _, stream: function((blocks,), (grid.THREADS,), values, 0, stream)


def _uploaded(constant: Constant) -> Any:
    device = gpu.cupy().cuda.Device().id
    if device not in constant.on_gpus:
        constant.on_gpus[device] = gpu.moved(constant.memory(), device)
    return constant.on_gpus[device]


def _multiply(
    handle: cublas.Handle, launch: Launch, blocks: int, values: Any, scratch: int, stream: Any
) -> None:
    """Queue a product. cuBLAS sees each matrix transposed, so it gets them in the other order."""
    given: tuple[Any, ...] = launch.given(values)  # Views whose addresses and sizes are ints
    left, right, result = given
    dtype = next(x.dtype for x in launch.arguments if isinstance(x, Address))
    count, rows, columns = result.shape
    operands = _matrices(right), _matrices(left), _matrices(result)
    handle.multiply(operands, (columns, rows, left.shape[-1]), count, dtype, scratch, stream.ptr)


def _matrices(view: Any) -> cublas.Matrices:
    is_turned = not products.is_row_major(view)
    stored = view.moved(1, 2) if is_turned else view
    (_, rows, columns), (step, pitch, _) = stored.shape, stored.strides
    return cublas.Matrices(is_turned, view.base, pitch if rows > 1 else columns, step)
