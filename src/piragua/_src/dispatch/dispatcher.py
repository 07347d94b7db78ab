"""Runs or records one call of an op."""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piragua._src.core import gpu, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import devices, kernels
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Call, OpNode
from piragua._src.dispatch.tensor import Tensor, fresh, wrap
from piragua._src.ir.program import Literal, flatten_operands, map_operands

if TYPE_CHECKING:
    from piragua._src.dispatch.opdef import OpDef

_MEMO_LIMIT = 1024  # for each op; a stream of new shapes must not grow memory
_meta_of = operator.attrgetter("meta")
_array_of = operator.attrgetter("_array")

# Paddle overflows and divides by zero in silence. NumPy keeps its error state in a context
# variable, and entering a copy of this context costs a tenth of what `np.errstate` does.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


class Sequences(np.ndarray[Any, Any]):
    """A kernel's result with a LoD that the data decide, and that no meta rule can know."""

    lod: tuple[Any, ...] = ()

    @classmethod
    def of(cls, array: np.ndarray[Any, Any], lod: tuple[Any, ...]) -> Sequences:
        """Return a view of `array` that carries `lod`."""
        view = array.view(cls)
        view.lod = lod
        return view


class Prepared(NamedTuple):
    """What the Metas and attributes of a call decide."""

    metas: Sequence[Meta]
    packer: Callable[[Any], Any]  # gives results the form that the op returns: one, tuple or list
    kernel: Callable[..., Any] | None
    is_exact: bool  # False if the data decide some size
    tuned: Prepared | None = None  # the same call on a generated kernel
    call: Call | None = None
    as_array: Callable[[Any, Any], Any] = np.asarray  # gives a kernel's result its dtype and device
    array_type: Any = np.ndarray
    is_generated: bool = False


def apply(
    op: OpDef[Any], operands: tuple[Any, ...], attrs: tuple[Any, ...], backend: str = ""
) -> Any:
    """Return the results of `op` on checked operands and converted attributes."""
    tracer = state.tracer
    if tracer is not None:
        operands = map_operands(tracer.lift, operands)
    elif gpu.loaded and not backend:
        return devices.apply(_apply, op, operands, attrs)
    tensors = operands if op.is_plain else flatten_operands(operands)
    taped = state.grad_enabled and not all([tensor.stop_gradient for tensor in tensors])
    metas = tuple(map(_meta_of, operands)) if op.is_plain else map_operands(_meta_of, operands)
    if backend == "gpu":
        prepared = op.memo.get((metas, attrs, state.tuned)) or _prepare_for_gpu(op, metas, attrs)
    elif tracer is None:
        prepared = op.memo.get((metas, attrs)) or _prepare(op, metas, attrs)
        if prepared.tuned and state.tuned:
            prepared = prepared.tuned
    else:
        prepared = Prepared(*op.result_metas(metas, attrs), None, False)
    lacks_kernel = not (tracer or prepared.kernel)
    if op.decompose and (not op.rules if taped else lacks_kernel):
        return op.decompose(*operands, *attrs)
    if op.decompose and lacks_kernel:  # its own rules give the gradient, as in a Program
        with using(grad_enabled=False):
            answer = op.decompose(*operands, *attrs)
        results = [y._alias() for y in ([answer] if isinstance(answer, Tensor) else answer)]
    elif tracer is None:
        results = _run(op, prepared, operands, attrs)
    else:
        results = tracer.append(op, operands, attrs, prepared.metas)
    if taped and op.rules:
        call = prepared.call or Call(op, metas, attrs, prepared.packer)
        OpNode(call, tensors, results, [result.meta for result in results])
    if state.calls is not None:
        state.calls.append((op, operands, attrs, prepared, results))
    return prepared.packer(results)


_apply = apply


def is_replaced() -> bool:
    """Tell whether a profiler stands in for `apply`, and so must see every call."""
    return apply is not _apply


def _prepare_on(
    backend: str, op: OpDef[Any], metas: tuple[Any, ...], attrs: tuple[Any, ...]
) -> tuple[Prepared, kernels.Kernel | None]:
    results, packer = op.result_metas(metas, attrs)
    kernel = kernels.choose(op.kernels, backend, [*flatten_operands(metas), *results][0])
    named = {f"{name}_meta": meta for name, meta in zip(op.operand_names, metas, strict=True)}
    named["out_meta"] = packer(results)
    function = kernel.for_call(op.tags, backend, named) if kernel else None
    exact = all(sizes.is_known(meta.shape) and meta.layout is Layout.DENSE for meta in results)
    call = Call(op, metas, attrs, packer) if op.rules else None
    return Prepared(results, packer, function, exact, call=call), kernel


def _prepare_for_gpu(op: OpDef[Any], metas: tuple[Any, ...], attrs: tuple[Any, ...]) -> Prepared:
    prepared, kernel = _prepare_on("gpu", op, metas, attrs)
    for meta in prepared.metas:
        gpu.check_dtype(meta.dtype.numpy)
    function = prepared.kernel
    if state.tuned and prepared.metas and not (kernel and kernel.is_from_user):
        function = kernels.compiler.gpu_kernel(op, metas, attrs, prepared.metas[0]) or function
    prepared = prepared._replace(
        kernel=function, as_array=gpu.converted, array_type=gpu.cupy().ndarray
    )
    return _remembered(op, (metas, attrs, state.tuned), prepared)


def _prepare(op: OpDef[Any], metas: tuple[Any, ...], attrs: tuple[Any, ...]) -> Prepared:
    prepared, kernel = _prepare_on("cpu", op, metas, attrs)
    if not state.tuned:
        return prepared  # it would hide a generated kernel from later calls
    if prepared.is_exact and prepared.metas and not (kernel and kernel.is_from_user):
        tuned = kernels.compiler.kernel(op, metas, attrs, prepared.metas[0])
        if tuned:
            prepared = prepared._replace(tuned=prepared._replace(kernel=tuned, is_generated=True))
    return _remembered(op, (metas, attrs), prepared)


def _remembered(op: OpDef[Any], key: tuple[Any, ...], prepared: Prepared) -> Prepared:
    if len(op.memo) >= _MEMO_LIMIT:
        op.memo.clear()
    if not any(isinstance(attr, Literal) for attr in key[1]):  # the memo must not keep data alive
        op.memo[key] = prepared
    return prepared


def _run(
    op: OpDef[Any], prepared: Prepared, operands: tuple[Any, ...], attrs: tuple[Any, ...]
) -> list[Tensor]:
    if prepared.kernel is None:
        raise NotImplementedError(f"{op.label} can only be part of a Program")
    if op.is_view and operands[0]._is_reordered:
        operands[0]._settled()
    arrays = map(_array_of, operands) if op.is_plain else map_operands(_array_of, operands)
    answer = QUIET.copy().run(prepared.kernel, *arrays, *attrs)
    results = []
    answers = (answer,) if prepared.packer is only else answer
    for array, meta in zip(answers, prepared.metas, strict=True):
        if meta.layout is Layout.DENSE:
            if type(array) is not prepared.array_type or array.dtype is not meta.dtype.numpy:
                if type(array) is Sequences:
                    meta = meta._replace(lod=array.lod)
                array = QUIET.copy().run(prepared.as_array, array, meta.dtype.numpy)
            if not prepared.is_exact:
                meta = meta._replace(shape=array.shape)
            elif array.shape != meta.shape:  # native kernels trust a tensor's Meta
                raise RuntimeError(
                    f"{op.label}: the kernel gave shape {list(array.shape)}, not {list(meta.shape)}"
                )
            results.append((wrap if op.is_view else fresh)(array, meta))
        else:
            results.append(wrap(array, meta))
    if op.is_view:
        for result in results:
            if np.may_share_memory(result._array, operands[0]._array):
                result._version = operands[0]._counter()
    return results


only: Callable[[Any], Any] = operator.itemgetter(0)
