"""The compiler's side of `dispatch.jit`: a function of eager tensors becomes a Program.

Its sizes are unknown but for the fixed ones, and its float settings are inputs, so similar calls
share it. It knows the sizes' magnitudes.
"""

from __future__ import annotations

import collections
import functools
import inspect
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.codegen.emitter import STORED
from piragua._src.compiler.bound import Bound
from piragua._src.compiler.lowering import calls_library
from piragua._src.compiler.settings import SettingsTracer
from piragua._src.compiler.traces import JitProgram
from piragua._src.core import gpu, settings, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.numpy_versions import QUIET
from piragua._src.core.settings import Argument, Setting
from piragua._src.core.trees import as_list, tree_map
from piragua._src.dispatch import Array, OpDef, Tensor, cache, wrap
from piragua._src.dispatch.jit import GeneratedKernel, Jit, Placement, jit
from piragua._src.dispatch.primitive import Workload
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.program import flatten_operands
from piragua._src.ops.basic import number_as
from piragua._src.ops.elementwise import Elementwise
from piragua._src.runtime import batches

MAX_TRACES = 16  # for one function and its Metas; they differ in what they ask of the settings
_TYPICAL_VECTOR = 1 << 16


def bind(
    jitted: Jit, args: tuple[Hashable, ...], placement: Placement
) -> Callable[..., Any] | None:
    """Return what runs calls on tensors with the Metas in `args`, if generated code can."""
    named = zip(_parameter_names(jitted.function), args, strict=False)
    fixed = [x for name, x in named if name in jitted.fixed and isinstance(x, Meta)]
    device = next((device for device in placement or () if device is not None), None)
    bound = _bound(jitted, args, [length for meta in fixed for length in meta.shape], device)
    if bound is None:
        return None
    if not jitted.donate:
        return bound.call
    return bound.update if bound.trace.executable.segments else None


def kernel(op: OpDef[Any], workload: Workload) -> GeneratedKernel | None:
    """Return what computes one op from the arrays of its operands, if generated code can."""
    assert op.payoff is not None
    given = workload.args | {x: np.array(workload.args[x], np.int64) for x in op.payoff.varying}
    function, args = op.payoff.form(workload) if op.payoff.form else (op, given.values())
    fixed = list(op.payoff.fixed(workload)) if op.payoff.fixed else []
    data = [x for x in args if isinstance(x, np.ndarray)]
    fixed += [length for array in data for length in array.shape]
    described = tuple(map(_without_lod, args))
    with using(amp=None):
        bound = _bound(jit(function), described, fixed, workload.device, data)
    if bound is None:
        return None
    if workload.device is not None:
        return bound.gpu_kernel
    if isinstance(op, Elementwise) and any(map(calls_library, bound.trace.program.block.ops)):
        return None  # NumPy calls the C library just as fast
    return bound.kernel if bound.trace.executable.segments else None


def step(
    jitted: Jit, arrays: Sequence[Array], settings: tuple[Any, ...], ignores_shape: bool
) -> batches.UpdateStep | None:
    """Return an update as a part of a batch, if it can be one."""
    if not all(array.flags.writeable for array in arrays[: jitted.donate]):
        return None
    vectors = _as_vectors(arrays) if ignores_shape else None
    metas = [wrap(array).meta for array in vectors or arrays]
    if vectors:  # a trace is made for each magnitude, and elementwise code is the same for all
        metas = [x if x.numel == 1 else x.with_shape((_TYPICAL_VECTOR,)) for x in metas]
    bound = _bound(jitted, (*metas, *settings), (), None)
    return None if bound is None else bound.step(vectors or arrays)


def new_batch() -> batches.Batch:
    """Return an empty batch."""
    return batches.Batch()


def _as_vectors(arrays: Sequence[Array]) -> list[Array] | None:
    """Return views of all but the single numbers as vectors, if they lie in memory alike."""
    many = [array for array in arrays if array.size != 1]
    if len({array.shape for array in many}) != 1 or not many[0].size:
        return None
    order = np.argsort(many[0].strides)[::-1]
    turned = [array if array.size == 1 else array.transpose(order) for array in arrays]
    if not all(array.flags.c_contiguous for array in turned):
        return None
    return [array if array.size == 1 else array.reshape(-1) for array in turned]


def _without_lod(x: Any) -> Hashable:
    """The dispatcher passes a LoD on."""
    if type(x) is tuple:
        return tuple(map(_without_lod, x))
    x = wrap(x).meta if isinstance(x, np.ndarray) else x
    return x._replace(lod=()) if isinstance(x, Meta) else x


@functools.lru_cache(maxsize=256)
def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class _Specialisation(NamedTuple):
    """A function's Program, which holds for the settings that pass its guards."""

    trace: JitProgram
    guards: settings.Guards
    setting_inputs: list[tuple[settings.Expression, DType]]
    is_single: bool  # whether the function returns a tensor, and not a tuple


class _Traces(cache.Costly):
    """The Programs of a function for some general Metas. Most have just one."""

    def __init__(self) -> None:
        self.made: collections.deque[_Specialisation] = collections.deque(maxlen=MAX_TRACES)


def _bound(
    jitted: Jit,
    args: tuple[Hashable, ...],
    fixed: Collection[sizes.Size],
    device: int | None,
    data: Sequence[Array] = (),
) -> Bound | None:
    if any(x.lod or x.layout is not Layout.DENSE or x.dtype not in STORED for x in _metas(args)):
        return None
    values: list[float] = []
    general = _with_arguments(_with_unknown_sizes(args, fixed), values)
    is_for_gpu = device is not None
    key = _Traces, jitted, general, state.amp, is_for_gpu
    traces: _Traces = cache.entries.get(key) or cache.store(key, _Traces())
    traces.was_used = True
    found = next((x for x in tuple(traces.made) if settings.hold(x.guards, values)), None)
    if found is None:
        with using(traces_for_gpu=is_for_gpu):
            found = _traced(jitted, general, values)
        traces.made.append(found)
    numbers = [
        QUIET.copy().run(number_as, settings.evaluate(expression, values), dtype)
        for expression, dtype in found.setting_inputs
    ]
    # The host reads sizes, so `data` stays there.
    constants = [*data, *(gpu.moved(number, device) for number in numbers)]
    return Bound(found.trace, constants, device is None, traces, found.is_single)


def _metas(args: tuple[Any, ...]) -> list[Meta]:
    """Return the Metas among the arguments, with those of an operand that is a list."""
    return [x for x in flatten_operands(args) if isinstance(x, Meta)]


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

    def generalised(x: object) -> object:
        return x._replace(shape=tuple(map(general, x.shape))) if isinstance(x, Meta) else x

    return tree_map(generalised, args, _is_whole)


def _with_arguments(x: Any, values: list[float]) -> Any:
    """Return `x` with an `Argument` in place of each float, which is added to `values`."""

    def argument(leaf: object) -> object:
        if not isinstance(leaf, float):
            return leaf
        values.append(float(leaf))
        return Argument(len(values) - 1)

    return tree_map(argument, x, _is_whole)


def _is_whole(x: object) -> bool:
    return type(x) is not tuple  # a Meta is a named tuple


def _traced(jitted: Jit, args: tuple[Any, ...], values: Sequence[float]) -> _Specialisation:
    guards: settings.Guards = {}
    answers = []

    def given(tensors: Iterator[Tensor], x: object) -> object:
        if type(x) is Meta:
            return next(tensors)
        return Setting(x, values[x.number], guards) if type(x) is Argument else x

    def body(*tensors: Tensor) -> Sequence[Tensor]:
        rest = iter(tensors)
        answers.append(jitted.function(*tree_map(lambda x: given(rest, x), args, _is_whole)))
        return as_list(answers[0])

    tracer = SettingsTracer()
    inputs = {str(number): meta for number, meta in enumerate(_metas(args))}
    with using(grad_enabled=True):
        program = trace(body, inputs, tracer=tracer)
    traced = JitProgram(jitted.function.__name__.strip("_"), program, jitted.donate)
    return _Specialisation(traced, guards, tracer.setting_inputs(), isinstance(answers[0], Tensor))
