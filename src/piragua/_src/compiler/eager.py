"""The compiler's side of `dispatch.jit`: a function of eager tensors becomes a Program.

Its sizes are unknown but for the fixed ones, and its float settings are inputs, so similar calls
share it. It knows the sizes' magnitudes.
"""

from __future__ import annotations

import collections
import functools
import inspect
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

from piragua._src.codegen.cuda import Cuda
from piragua._src.codegen.llvm import LLVM
from piragua._src.compiler import Executable, Options, compile, cuda
from piragua._src.compiler.lowering import is_quick
from piragua._src.compiler.runner import Runner
from piragua._src.compiler.settings import SettingsTracer
from piragua._src.core import gpu, settings, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.settings import Argument, Setting
from piragua._src.dispatch import Array, OpDef, Tensor, cache, devices, keepers, structure, wrap
from piragua._src.dispatch.dispatcher import QUIET
from piragua._src.dispatch.jit import GeneratedKernel, Jit, Placement, jit
from piragua._src.dispatch.primitive import Workload
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import fresh
from piragua._src.dispatch.tracer import trace
from piragua._src.ops.basic import number_as
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.sequences import sequence_softmax_op

MAX_TRACES = 16  # for one function and its Metas; they differ in what they ask of the settings
Entry = Callable[..., Sequence[Array] | None]


def bind(
    jitted: Jit, args: tuple[Hashable, ...], placement: Placement
) -> Callable[..., Any] | None:
    """Return what runs calls on tensors with the Metas in `args`, if generated code can."""
    named = zip(_parameter_names(jitted.function), args, strict=False)
    fixed = [x for name, x in named if name in jitted.fixed and isinstance(x, Meta)]
    device = next((device for device in placement or () if device is not None), None)
    bound = _bound(jitted, args, [length for meta in fixed for length in meta.shape], device)
    if bound is None or not jitted.donate:
        return bound and bound.call
    return bound.update if bound.trace.executable.segments else None


def kernel(op: OpDef[Any], workload: Workload) -> GeneratedKernel | None:
    """Return what computes one op from the arrays of its operands, if generated code can."""
    assert op.payoff is not None
    if op is sequence_softmax_op:
        return cuda.sequence_softmax_kernel(workload.operands[0])
    function, args = op.payoff.form(workload) if op.payoff.form else (op, workload.args.values())
    fixed = list(op.payoff.fixed(workload)) if op.payoff.fixed else []
    data = [x for x in args if isinstance(x, np.ndarray)]
    fixed += [length for array in data for length in array.shape]
    described = tuple(map(_without_lod, args))
    stored = LLVM.stored if workload.device is None else Cuda.stored
    with using(amp=None):
        bound = _bound(jit(function), described, fixed, workload.device, stored, data)
    if bound is None:
        return None
    if workload.device is not None:
        return bound.gpu_kernel
    if isinstance(op, Elementwise) and not any(map(is_quick, bound.trace.program.block.ops)):
        return None  # NumPy calls the C library just as fast
    return bound.kernel if bound.trace.executable.segments else None


def _without_lod(x: Any) -> Hashable:
    """The dispatcher passes a LoD on."""
    x = wrap(x).meta if isinstance(x, np.ndarray) else x
    return x._replace(lod=()) if isinstance(x, Meta) else x


@functools.lru_cache(maxsize=256)
def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class _Traces(cache.Costly):
    """The Programs of a function for some general Metas. Most have just one."""

    def __init__(self) -> None:
        self.made: collections.deque[_Trace] = collections.deque(maxlen=MAX_TRACES)


def _bound(
    jitted: Jit,
    args: tuple[Hashable, ...],
    fixed: Collection[sizes.Size],
    device: int | None,
    stored: Collection[Any] = LLVM.stored,
    data: Sequence[Array] = (),
) -> _Bound | None:
    metas = [x for x in args if isinstance(x, Meta)]
    if any(x.lod or x.layout is not Layout.DENSE or x.dtype not in stored for x in metas):
        return None
    values: list[float] = []
    general = _with_arguments(_with_unknown_sizes(args, fixed), values)
    key = _Traces, jitted, general, state.amp
    traces: _Traces = cache.entries.get(key) or cache.store(key, _Traces())
    traces.was_used = True
    found = next((x for x in tuple(traces.made) if settings.hold(x.guards, values)), None)
    if found is None:
        traces.made.append(found := _Trace(jitted, general, values))
    numbers = [
        QUIET.copy().run(number_as, settings.evaluate(formula, values), dtype)
        for formula, dtype in found.setting_inputs
    ]
    # The host reads sizes, so `data` stays there.
    constants = [*data, *(gpu.moved(number, device) for number in numbers)]
    return _Bound(traces, found, constants, device)


@functools.lru_cache(maxsize=1024)
def _unknown(number: int, typical: int) -> sizes.Dim:
    return sizes.unknown(typical=typical)


def _with_unknown_sizes(args: tuple[Any, ...], fixed: Collection[sizes.Size]) -> tuple[Any, ...]:
    """Return the arguments with a Dim for each distinct length in their Metas."""
    lengths: dict[Any, sizes.Size] = {length: length for length in (0, 1, *fixed)}

    def general(length: Any) -> sizes.Size:
        if length not in lengths:
            lengths[length] = _unknown(len(lengths), 1 << round(math.log2(length)))
        return lengths[length]

    return tuple(
        x._replace(shape=tuple(map(general, x.shape))) if isinstance(x, Meta) else x for x in args
    )


def _with_arguments(x: Any, values: list[float]) -> Any:
    """Return `x` with an `Argument` in place of each float, which is added to `values`."""
    if type(x) is tuple:
        return tuple(_with_arguments(item, values) for item in x)
    if not isinstance(x, float):
        return x
    values.append(float(x))
    return Argument(len(values) - 1)


class _Trace:
    """One Program of a function, and what runs it on and off the tape."""

    def __init__(self, jitted: Jit, args: tuple[Any, ...], values: Sequence[float]) -> None:
        self.jitted = jitted
        self.guards: settings.Guards = {}

        def given(x: Any) -> Any:
            if type(x) is tuple:
                return tuple(map(given, x))
            return Setting(x, values[x.number], self.guards) if type(x) is Argument else x

        def body(*tensors: Tensor) -> Sequence[Tensor]:
            rest = iter(tensors)
            answer = jitted.function(*(next(rest) if type(x) is Meta else given(x) for x in args))
            self.is_single = isinstance(answer, Tensor)
            return [answer] if self.is_single else answer

        tracer = SettingsTracer()
        inputs = {str(n): x for n, x in enumerate(args) if isinstance(x, Meta)}
        with using(grad_enabled=True):
            self.program = trace(body, inputs, tracer=tracer)
        self.setting_inputs = tracer.setting_inputs()

    @functools.cached_property
    def runner(self) -> Runner:
        """It puts a call on the tape, and gives results that share memory as eager ones do."""
        return Runner(self.program, self.jitted.function.__name__.strip("_"))

    @functools.cached_property
    def executable(self) -> Executable:
        """It runs off the tape, and gives each result in the order of axes that suits it."""
        donors = tuple((number, number) for number in range(self.jitted.donate))
        options = Options(owned=0 if donors else None, checked=False, donors=donors)
        return compile(self.program, options=options)

    @functools.cached_property
    def gives_new_memory(self) -> bool:
        """Whether eager code would give each result memory of its own, and have no effect."""
        outputs = [value for _, value in self.program.outputs()]
        makers = [value.producer.definition for value in outputs if value.producer]
        is_borrowed = any(op is structure.data or op.is_view for op in makers)
        has_regions = any(op.blocks for op in self.program.block.ops)
        is_distinct = len(set(outputs)) == len(outputs)
        return is_distinct and not (is_borrowed or has_regions or self.program.parameters)


class _Bound:
    """A trace with the values of its settings, for tensors with certain Metas."""

    def __init__(
        self,
        traces: _Traces,
        trace: _Trace,
        constants: Sequence[Array],
        device: int | None,
    ) -> None:
        self.trace = trace
        self._traces, self._arrays = traces, constants
        self._constants = [devices.freed(wrap(array)) for array in constants]
        self._is_on_host = device is None
        self._latest: tuple[list[Any] | None, Entry | None] = None, None  # strides, and their entry
        self._result_metas: list[Meta] = []

    def kernel(self, *arrays: Array) -> Array | None:
        """Return the result of a single op."""
        strides, entry = self._latest
        if strides != [array.strides for array in arrays]:
            entry = self._entry(arrays)
        self._traces.was_used = True
        results = entry(*arrays, *self._arrays)  # type: ignore[misc]
        return results and results[0]  # type: ignore[return-value]

    def gpu_kernel(self, *arrays: Array) -> Array:
        """Return the result of a single op on a GPU."""
        self._traces.was_used = True
        with using(tuned=False):  # or an op that has no plan would come back here
            return self._on_tensors(*arrays, *self._arrays)[0]

    def call(self, *tensors: Tensor) -> Any:
        """Return the function's results, on the tape if its arguments are."""
        self._traces.was_used = True
        is_taped = state.grad_enabled and not all([x.stop_gradient for x in tensors])
        is_plain = self._is_on_host and self.trace.gives_new_memory and state.profiler is None
        results = self._off_tape(tensors) if is_plain and not is_taped else None
        if results is None:
            results = self.trace.runner(*tensors, *self._constants)
        return results[0] if self.trace.is_single else tuple(results)

    def update(self, *tensors: Tensor) -> Sequence[Tensor]:
        """Return the function's results off the tape. Some may be written over its arguments."""
        self._traces.was_used = True
        for x in tensors[: self.trace.jitted.donate]:
            if not gpu.is_writeable(x._array):
                x._array, x._version, x._is_reordered = x._array.copy(), None, False
            keepers.warn(x._version, is_update=True)
        results = self._off_tape(tensors) if self._is_on_host else None
        return results or self.trace.executable(*tensors, *self._constants)

    def _off_tape(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        arrays = [x._array for x in tensors]
        strides, entry = self._latest
        if strides != [array.strides for array in arrays]:
            entry = self._entry(arrays)
        results = entry(*arrays, *self._arrays)  # type: ignore[misc]
        if results is None:
            return None
        if [meta.shape for meta in self._result_metas] != [array.shape for array in results]:
            self._result_metas = [wrap(array).meta for array in results]
        return [*map(fresh, results, self._result_metas)]

    def _entry(self, arrays: Sequence[Array]) -> Entry:
        strides = [array.strides for array in arrays]
        key = self, *strides
        entry = cache.entries.get(key)
        if entry is None:
            native = self.trace.executable.bind([*arrays, *self._arrays])
            entry = cache.store(key, native or self._on_tensors)
        self._latest = strides, entry
        return entry

    def _on_tensors(self, *arrays: Array) -> list[Array]:
        """Run a Program that is more than one native call."""
        operands = map(wrap, arrays[: len(arrays) - len(self._arrays)])
        return [x._array for x in self.trace.executable(*operands, *self._constants)]
