"""Gives one call of an op to the thread's modes, and runs it if they pass it on."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import gpu, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.numpy_versions import QUIET
from piragua._src.dispatch import cache, devices, kernels
from piragua._src.dispatch.jit import GeneratedKernel, generated_kernel
from piragua._src.dispatch.modes import DispatchMode
from piragua._src.dispatch.primitive import Attrs, Operands, Packer, Primitive, only
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import OpCall, OpNode
from piragua._src.dispatch.tensor import Array, Tensor, fresh, wrap
from piragua._src.ir.program import Literal, flatten_operands, map_operands

_meta_of = operator.attrgetter("meta")
_array_of = operator.attrgetter("_array")


class ArrayWithLod(np.ndarray[Any, Any]):
    """A kernel's result with a LoD that the data decide, and that no meta rule can know."""

    lod: tuple[Any, ...] = ()

    @classmethod
    def of(cls, array: np.ndarray[Any, Any], lod: tuple[Any, ...]) -> ArrayWithLod:
        """Return a view of `array` that carries `lod`."""
        view = array.view(cls)
        view.lod = lod
        return view


class Prepared(NamedTuple):
    """What the Metas, attributes and device of a call decide."""

    metas: Sequence[Meta]
    packer: Packer
    kernel: Callable[..., Any] | None
    generated: GeneratedKernel | None  # it is tried first
    is_exact: bool  # False if the data decide some size
    call: OpCall | None  # for the tape, if the op has gradient rules
    as_array: Callable[[Any, Any], Any]  # gives a kernel's result its dtype and device
    array_type: type[Array]


def apply(op: Primitive, operands: Operands, attrs: Attrs) -> Any:
    """Return the results of `op` on checked operands and converted attributes."""
    modes = state.modes
    if modes or gpu.loaded:
        return _apply_in(modes, op, operands, attrs)
    return _apply_on(op, operands, attrs, None)


def _apply_in(
    modes: tuple[DispatchMode, ...], op: Primitive, operands: Operands, attrs: Attrs
) -> Any:
    if modes:
        return modes[0].apply(op, operands, attrs, functools.partial(_apply_in, modes[1:]))
    if devices.stay_on_host(op, operands):
        return _apply_on(op, operands, attrs, None)
    return devices.apply(_apply_on, op, operands, attrs)


def _apply_on(op: Primitive, operands: Operands, attrs: Attrs, device: int | None) -> Any:
    tensors = operands if op.is_plain else flatten_operands(operands)
    is_taped = state.grad_enabled and not all([tensor.stop_gradient for tensor in tensors])
    metas = tuple(map(_meta_of, operands)) if op.is_plain else map_operands(_meta_of, operands)
    prepared = prepare(op, metas, attrs, device)
    lacks_kernel = not (prepared.kernel or prepared.generated)
    if op.decompose and not op.rules and (is_taped or lacks_kernel):
        return op.decompose(*operands, *attrs)
    if op.decompose and lacks_kernel:  # its own rules give the gradient
        with using(grad_enabled=False):
            answer = op.decompose(*operands, *attrs)
        results = [y._alias() for y in ([answer] if isinstance(answer, Tensor) else answer)]
    else:
        results = _run(op, prepared, operands, attrs)
    if is_taped and prepared.call:
        OpNode(prepared.call, tensors, results, [result.meta for result in results])
    return prepared.packer(results)


def prepare(op: Primitive, metas: Operands, attrs: Attrs, device: int | None) -> Prepared:
    """Return the results' Metas and the kernels for a call, from the cache if they are there."""
    key = op, metas, attrs, device, state.tuned
    prepared: Prepared | None = cache.entries.get(key)
    if prepared is None:
        prepared = _prepared(op, metas, attrs, device)
        if not any(isinstance(attr, Literal) for attr in attrs):  # the cache must keep no data
            cache.store(key, prepared)
    return prepared


def _prepared(op: Primitive, metas: Operands, attrs: Attrs, device: int | None) -> Prepared:
    results, packer = op.result_metas(metas, attrs)
    backend = "cpu" if device is None else "gpu"
    kernel = kernels.choose(op.kernels, backend, [*flatten_operands(metas), *results][0])
    named = {f"{name}_meta": meta for name, meta in zip(op.operand_names, metas, strict=True)}
    named["out_meta"] = packer(results)
    function = kernel.for_call(op.tags, backend, named) if kernel else None
    is_exact = all(sizes.is_known(meta.shape) and meta.layout is Layout.DENSE for meta in results)
    if device is None:
        arrays = np.asarray, np.ndarray
    else:
        arrays = gpu.converted, gpu.cupy().ndarray  # type: ignore[assignment]
        for meta in results:
            gpu.check_dtype(meta.dtype.numpy)
    generated = None
    if state.tuned and is_exact and packer is only and not (kernel and kernel.is_from_user):
        generated = generated_kernel(op, (*metas, *attrs), results[0], device)
    call = OpCall(op, metas, attrs, packer) if op.rules else None
    return Prepared(results, packer, function, generated, is_exact, call, *arrays)


def _run(op: Primitive, prepared: Prepared, operands: Operands, attrs: Attrs) -> list[Tensor]:
    if op.is_view and operands[0]._is_strided:
        operands[0]._contiguous()
    arrays = [*map(_array_of, operands)] if op.is_plain else map_operands(_array_of, operands)
    answer = None
    if prepared.generated:
        answer = prepared.generated(*(arrays if op.is_plain else flatten_operands(arrays)))
    if answer is None:
        if prepared.kernel is None:
            raise NotImplementedError(f"{op.label} can only be part of a Program")
        answer = QUIET.copy().run(prepared.kernel, *arrays, *attrs)
    answers = (answer,) if prepared.packer is only else answer
    results = []
    for array, meta in zip(answers, prepared.metas, strict=True):
        if meta.layout is not Layout.DENSE:
            results.append(wrap(array, meta))
            continue
        if type(array) is not prepared.array_type or array.dtype is not meta.dtype.numpy:
            if type(array) is ArrayWithLod:
                meta = meta._replace(lod=array.lod)
            array = QUIET.copy().run(prepared.as_array, array, meta.dtype.numpy)
        if not prepared.is_exact:
            meta = meta._replace(shape=array.shape)
        elif array.shape != meta.shape:  # native kernels trust a tensor's Meta
            raise RuntimeError(
                f"{op.label}: the kernel gave shape {list(array.shape)}, not {list(meta.shape)}"
            )
        results.append(wrap(array, meta) if op.is_view else fresh(array, meta))
    if op.is_view:
        for result in results:
            if np.may_share_memory(result._array, operands[0]._array):
                result._version = operands[0]._counter()
    return results
