"""Which device a call runs on. Calls on tensors that are fixed on the host never come here.

A call runs where its operands are, and one without any on the current device. Functions and
gradient rules make tensors of their own, such as constants, masks and indices. Those are *free*:
they, and what is computed from them alone, follow the other operands.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core import gpu, places
from piragua._src.core.meta import Layout
from piragua._src.core.trees import leaves
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import Node, edge_of
from piragua._src.dispatch.tensor import Array, Symbolic, Tensor, wrap
from piragua._src.dispatch.traits import Tag
from piragua._src.ir.program import flatten_operands, map_operands


class _Current(threading.local):
    device: int | None = None  # the class holds the default, and a thread what `using` chose


_current = _Current()


def current() -> int | None:
    """Return the device that new tensors are made on."""
    return _current.device


def set_current(device: int | None) -> None:
    """Choose the device that all threads make new tensors on."""
    _Current.device = device
    if "device" in vars(_current):
        _current.device = device
    if device is not None:
        gpu.cupy().cuda.Device(device).use()


def chosen(place: Any) -> int | None:
    """Return the device that a `place` or `device` argument names. None means the current one."""
    return _current.device if place is None else places.as_place(place).device


@contextlib.contextmanager
def using(device: int | None) -> Iterator[None]:
    """Make `device` this thread's current one for the length of a block."""
    before = vars(_current).copy()
    _current.device = device
    try:
        yield
    finally:
        vars(_current).clear()
        vars(_current).update(before)


def device_of(x: Tensor) -> int | None:
    """Return the device of a tensor. One in a Program counts as being on the current one."""
    return _current.device if not gpu.loaded or isinstance(x, Symbolic) else x._device()


def beside(x: Tensor, make: Callable[..., Tensor], *args: Any) -> Tensor:
    """Return `make(*args)`, with the device of `x` as the current one."""
    if not gpu.loaded:
        return make(*args)
    with using(device_of(x)):
        return make(*args)


def free(array: Array) -> Tensor:
    """Return a free tensor on the current device, with the data of `array`."""
    return freed(wrap(gpu.moved(array, _current.device))) if gpu.loaded else wrap(array)


def freed(x: Tensor) -> Tensor:
    """Return `x`, which a function has made for itself, as a free tensor."""
    if gpu.loaded:
        x._is_free = True
    return x


def fixed(x: Tensor) -> Tensor:
    """Return `x`, which is a user's from now on, and so stays on its device."""
    if x._is_free:
        x._is_free = False
    return x


class _Memcpy(Node):
    __slots__ = ("source",)

    def __init__(self, x: Tensor) -> None:
        super().__init__([edge_of(x)], [x.meta])
        self.source = device_of(x)

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor]:
        return [moved(grads[0], self.source)]


def moved(x: Tensor, device: int | None) -> Tensor:
    """Return `x` if it is on `device` or in a Program, else a copy there that passes gradients."""
    if state.tracer or isinstance(x, Symbolic) or device_of(x) == device:
        return x
    if hasattr(x, "_with_parts"):  # it is made of other tensors
        return x._with_parts(functools.partial(moved, device=device))
    result = wrap(gpu.moved(x._array, device), x.meta)
    if state.grad_enabled and not x.stop_gradient:
        _Memcpy(x).attach([result])
    return result


def move(x: Tensor, device: int | None) -> None:
    """Put `x` itself on `device`, with its gradient."""
    if device_of(x) != device:
        x._array, x._version = gpu.moved(x._array, device), None
        x._grad = x._grad if x._grad is None else moved(x._grad, device)


def _follows(x: Tensor) -> bool:
    """Tell whether `x` goes to the other operands. As in PyTorch, a number on the host does."""
    if x.meta.layout is not Layout.DENSE:
        return True
    return x.stop_gradient and (x._is_free or not (x.meta.shape or device_of(x) is not None))


def common(label: str, tensors: Sequence[Tensor]) -> int | None:
    """Return the device on which `tensors` meet, or refuse them."""
    found = {device_of(x) for x in tensors if not _follows(x)}
    if len(found) > 1:
        names = " and ".join(sorted(map(gpu.label, found)))
        raise ValueError(f"{label}: the tensors are on {names}; move them to one with .to()")
    if found or not tensors:
        return found.pop() if found else _current.device
    return next((device for device in map(device_of, tensors) if device is not None), None)


@functools.lru_cache(maxsize=256)
def _number_on(cupy: object, device: int, stream: int, dtype: np.dtype[Any], data: bytes) -> Any:
    """Each stream has its own, since the one that made it may reuse its memory once it is freed."""
    return gpu.moved(np.frombuffer(data, dtype).reshape(()), device)


def _brought(device: int | None, may_share: bool, x: Tensor) -> Tensor:
    if x.meta.layout is not Layout.DENSE or (source := gpu.device_of(x._array)) == device:
        return x
    if may_share and device is not None and source is None and not x.meta.shape:
        number = x._array.dtype, x._array.tobytes()  # `x * 0.5` copies only the first time
        return wrap(_number_on(gpu.loaded, device, gpu.stream_address(device), *number), x.meta)
    return wrap(gpu.moved(x._array, device), x.meta)


def are_on_host(tensors: Sequence[Tensor]) -> bool:
    """Tell whether a call on `tensors` runs on the host, and gives results that stay there."""
    if not gpu.loaded:
        return True
    is_fixed = any([x.meta.layout is Layout.DENSE and not x._is_free for x in tensors])
    return is_fixed and all([x._device() is None for x in tensors])


def involve_gpu(values: Sequence[object]) -> bool:
    """Tell whether a tensor among `values` is on a GPU or, with none, the current device is one."""
    found = [device_of(x) for x in values if isinstance(x, Tensor)] or [_current.device]
    return any(device is not None for device in found)


def stay_on_host(op: Primitive, operands: Operands) -> bool:
    """Tell whether `apply` would do nothing but run this call on the host."""
    if not gpu.loaded:
        return True
    if op.decompose or op.tags & (Tag.SEEDED | Tag.HOST_RESULT):
        return False  # what a decomposition makes must be made beside its operands
    return are_on_host(flatten_operands(operands))


def apply(run: Callable[..., Any], op: Primitive, operands: Operands, attrs: Attrs) -> Any:
    """Bring the operands together, and return what `run` gives on their device."""
    # The key of a random op seeds its kernel, so it stays on the host and has no say.
    is_key = [name == "key" and Tag.SEEDED in op.tags for name in op.operand_names]
    pairs = list(zip(operands, is_key, strict=True))
    tensors = flatten_operands([x for x, key in pairs if not key])
    if Tag.HOST_RESULT in op.tags:
        answer = run(op, operands, attrs, None)
    else:
        device, is_elementwise = common(op.label, tensors), hasattr(op, "functor")
        operands = tuple(
            map_operands(
                functools.partial(_brought, None if key else device, is_elementwise), (x,)
            )[0]
            for x, key in pairs
        )
        with gpu.selected(device), using(device):
            answer = run(op, operands, attrs, device)
    # A tensor array fixes nothing, since a gap in it has no device.
    is_free = Tag.HOST_RESULT in op.tags or all(
        x._is_free or x.meta.layout is not Layout.DENSE for x in tensors
    )
    for result in leaves(answer):
        if result._is_free != is_free:
            result._is_free = is_free
    return answer


def for_writing(target: Tensor, value: Tensor, rebind: bool = False) -> Tensor:
    """Return `value` on the device of `target`. A free, empty or rebound target moves instead."""
    if target.meta.layout is not Layout.DENSE or value.meta.layout is not Layout.DENSE:
        return value
    if not target.meta.numel or ((rebind or target._is_free) and not _follows(value)):
        move(fixed(target), device_of(value))
    value = moved(value, device := device_of(target))
    if device is not None and not rebind and np.may_share_memory(value._array, target._array):
        edge = edge_of(value)  # CuPy would use a memcpy, which must not overlap
        value = wrap(gpu.copied(value._array), value.meta)
        value._edge, value.stop_gradient = edge, edge is None
    return value
