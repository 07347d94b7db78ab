"""Generated kernels for eager code: a single op, or a function marked `fused`, is a Program.

Its sizes are unknown but for those of weights, so similar calls share it. It knows their magnitude.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

from piragua._src.codegen.cuda import Cuda
from piragua._src.codegen.llvm import LLVM
from piragua._src.compiler import cuda
from piragua._src.compiler.compiled import compile
from piragua._src.compiler.lowering import is_quick
from piragua._src.compiler.options import Options
from piragua._src.compiler.runner import Runner
from piragua._src.core import gpu, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Array, OpDef, Tensor, devices, keepers, kernels, wrap
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.program import Program
from piragua._src.ops.basic import sum_to
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.nn.pooling import avg_pool_grad
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.sequences import sequence_softmax_op

_MOST_KEPT = 4096  # Programs, and signatures that lead to them
# A number is part of a kernel's code. One that changes with every call must not be compiled.
_MOST_SETTINGS = 32
_settings: dict[Any, set[Any]] = collections.defaultdict(set)
_ERRORS = TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError


def call(function: Callable[..., Any], fixed: tuple[str, ...], args: Sequence[Any]) -> Any:
    """Return what a `fused` function does. Errors come from the function itself."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    try:
        if runner := _remembered(_runner, function, fixed, _described(args), state.amp):
            results = runner(*tensors)
            return results[0] if len(results) == 1 else tuple(results)
    except _ERRORS:
        pass
    return function(*args)


def update(function: Callable[..., Any], count: int, args: Sequence[Any]) -> Sequence[Tensor]:
    """Return what `function` does off the tape. It may write over its first `count` arguments."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    program = None
    if all([gpu.is_writeable(x._array) for x in tensors[:count]]):
        with contextlib.suppress(TypeError):  # a setting may be a list, which is no key
            program = _remembered(_updater, function, count, _described(args), ())
    for x in tensors[:count] if program else ():
        keepers.warn(x._version, is_update=True)
    return program(*tensors) if program else function(*args)


def kernel_for(op: OpDef[Any], metas: Sequence[Any], attrs: Any, on_gpu: bool = False) -> Any:
    """Return a kernel for a call of one op, if generated code can do it well."""
    if op is sequence_softmax_op:
        return cuda.sequence_softmax_kernel(metas[0]) if on_gpu and metas[0].lod else None
    metas = [x and x._replace(lod=()) for x in metas]  # the dispatcher passes it on
    function, args, extra = op, (*metas, *attrs), []
    named = dict(zip((*op.operand_names, *op.attribute_names), args, strict=True))
    known = named["weight"].shape if "weight" in named else ()
    if "channels_last" in named:
        known += tuple(x.shape[-1 if named["channels_last"] else 1] for x in metas)
    if op is sum_to:
        shape = (1,) * (metas[0].rank - len(attrs[0])) + attrs[0]
        axes = tuple(axis for axis, length in enumerate(metas[0].shape) if length != shape[axis])
        if not axes:
            return None
        function, args = reduce_sum, (metas[0], axes, True)
    if op is avg_pool_grad:  # its result's size varies too, so that is passed as data
        at = len(metas) + op.attribute_names.index("shape")
        extra = [devices.freed(wrap(np.array(args[at], np.int64)))]
        args, known = (*args[:at], extra[0].meta, *args[at + 1 :]), known + extra[0].meta.shape
    if on_gpu:
        program = _remembered(_for_gpu, function, _general(args, known, Cuda.stored))
    else:
        program = _remembered(_updater, function, 0, args, known)

    def kernel(*given: Any) -> Array:
        operands = [wrap(x, meta) for x, meta in zip(given, metas, strict=False) if meta]
        if on_gpu:
            with using(tuned=False):  # or an op that has no plan would come back here
                return program(*operands, *extra)[0]._array
        result = program(*operands, *extra)[0]._array
        return result.reshape(attrs[0]) if op is sum_to else result

    return program and kernel


def _described(args: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x.meta if isinstance(x, Tensor) else x for x in args])


def _remembered(make: Callable[..., Any], *key: Hashable) -> Any:
    found = kernels.compiler.made.get((make, key), _remembered)
    if found is _remembered:
        if len(kernels.compiler.made) >= _MOST_KEPT:
            kernels.compiler.made.clear()
        found = kernels.compiler.made[make, key] = make(*key)
    return found


def _runner(function: Any, fixed: Collection[str], args: tuple[Any, ...], amp: Any) -> Any:
    pairs = zip(inspect.signature(function).parameters, args, strict=False)
    known = [n for name, x in pairs if name in fixed and x is not None for n in x.shape]
    return _remembered(_new_runner, function, _general(args, known), amp)


def _updater(function: Any, count: int, args: tuple[Any, ...], known: Collection[int]) -> Any:
    return _remembered(_new_updater, function, count, _general(args, known))


def _new_runner(function: Any, args: tuple[Any, ...] | None, amp: Any) -> Runner | None:
    program = _traced(function, args)
    return None if program is None else Runner(program, function.__name__.strip("_"))


def _new_updater(function: Any, count: int, args: tuple[Any, ...] | None) -> Any:
    with using(amp=None):
        program = _traced(function, args)
    if program and isinstance(function, Elementwise) and not any(map(is_quick, program.block.ops)):
        return None
    donors = tuple((number, number) for number in range(count))
    compiled = program and compile(program, options=Options(owned=0, checked=False, donors=donors))
    return compiled if compiled and compiled.segments else None


def _for_gpu(op: OpDef[Any], args: tuple[Any, ...] | None) -> Any:
    with using(amp=None):
        program = _traced(op, args)
    return program and compile(program)


@functools.lru_cache(maxsize=1024)
def _unknown(number: int, typical: int) -> sizes.Dim:
    return sizes.unknown(typical=typical)


def _general(args: tuple[Any, ...], known: Collection[int], stored: Any = LLVM.stored) -> Any:
    """Return the arguments with unknown sizes in their Metas, or None if no code would serve."""
    metas = [x for x in args if isinstance(x, Meta)]
    if any(x.lod or x.layout is not Layout.DENSE or x.dtype not in stored for x in metas):
        return None
    lengths: dict[Any, sizes.Size] = {length: length for length in (0, 1, *known)}
    for length in (length for meta in metas for length in meta.shape):
        if length not in lengths:
            lengths[length] = _unknown(len(lengths), 1 << round(math.log2(length)))
    return tuple(
        x._replace(shape=tuple(map(lengths.__getitem__, x.shape))) if isinstance(x, Meta) else x
        for x in args
    )


def _traced(function: Any, args: tuple[Any, ...] | None) -> Program | None:
    if args is None:
        return None
    numbers = repr([x for x in leaves(args) if isinstance(x, float)])
    if numbers not in _settings[function] and len(_settings[function]) >= _MOST_SETTINGS:
        return None
    _settings[function].add(numbers)

    def body(*tensors: Tensor) -> Sequence[Tensor]:
        given = iter(tensors)
        answer = function(*(next(given) if isinstance(x, Meta) else x for x in args))
        return [answer] if isinstance(answer, Tensor) else answer

    try:
        with using(grad_enabled=True):
            return trace(body, {str(n): x for n, x in enumerate(args) if isinstance(x, Meta)})
    except _ERRORS:
        return None
