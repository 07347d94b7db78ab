"""Making tensors: from data, from one value, and from evenly spaced values."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, signatures, sizes
from piragua._src.core.dtypes import DType, float64, int64
from piragua._src.core.errors import ArgumentError
from piragua._src.core.meta import Meta
from piragua._src.core.places import as_place, place_of
from piragua._src.core.readings import Reading
from piragua._src.core.sizes import Dim, Size
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Amp, Array, Symbolic, Tensor, devices, op, public, wrap
from piragua._src.dispatch.attributes import as_number, as_size
from piragua._src.dispatch.fusing import fused_with_sizes
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import Leaf
from piragua._src.ops import basic
from piragua._src.ops.basic import as_type, cast, from_data, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.joining import stack
from piragua._src.ops.shapes import Function, spread_sizes, tensor_list

__all__ = [
    "arange",
    "as_tensor",
    "asarray",
    "assign",
    "clone",
    "empty",
    "empty_like",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "range",
    "to_tensor",
    "zeros",
    "zeros_like",
]


def check_device(device: Any) -> None:
    """Refuse a device that is not there. None means the current one."""
    devices.chosen(device)


def placed(x: Tensor, place: Any, pin_memory: bool = False) -> Tensor:
    """Return `x`, or a copy if it is elsewhere, in `place`. None means the current device."""
    if place is None and not gpu.loaded:
        return x
    place = place_of(devices.current()) if place is None else as_place(place)
    if not (place.is_cuda_pinned_place() or (pin_memory and gpu.loaded and place.is_cpu_place())):
        is_unpinned = x._is_pinned and place.is_cpu_place()
        return devices.fixed(basic.assign(x) if is_unpinned else devices.moved(x, place.device))
    if state.tracer or x._is_pinned:
        return x
    result = basic.assign(devices.moved(x, None))
    result._array, result._is_pinned, result._is_free = gpu.pinned(result._array), True, True
    return result


def factory(**aliases: str) -> Callable[[Function], Function]:
    """Return `public_with(**aliases)`, which also adds `device`, `requires_grad`, `pin_memory`."""

    def decorate(function: Function) -> Function:
        body = public_with(Amp.DEFAULT, (), **aliases)(function)
        is_like = function.__name__.endswith("_like")  # the default device is then the model's

        @functools.wraps(body, updated=())  # with its signature, `create` would show no options
        def create(
            *args: Any,
            device: Any = None,
            requires_grad: bool = False,
            pin_memory: bool = False,
            **kwargs: Any,
        ) -> Tensor:
            if device is None and not gpu.loaded:
                result = body(*args, **kwargs)
            else:
                like = [*args, *map(kwargs.get, ("x", "input")), None] if is_like else []
                model = next((x for x in like if isinstance(x, Tensor)), None)
                if device is None and model is not None:
                    device = place_of(devices.device_of(model))
                with devices.using(devices.chosen(device)):
                    result = placed(body(*args, **kwargs), device, pin_memory)
            if requires_grad:
                result.stop_gradient = False
            return result

        def signature() -> inspect.Signature:
            own = inspect.signature(body)
            added = [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
                for name, default in getattr(create, "__kwdefaults__", {}).items()
            ]
            return own.replace(parameters=[*own.parameters.values(), *added])

        vars(create).update(__signature__=signatures.deferred(signature))
        return create

    return decorate


def dtype_or(dtype: Any, default: DType | None = None) -> DType:
    """Return the DType for a `dtype` argument. None means `default`, or else the default float."""
    return (default or dtypes.default_float()) if dtype is None else dtypes.as_dtype(dtype)


def _holds_tensors(data: Any) -> bool:
    if not isinstance(data, (list, tuple)):
        return isinstance(data, (Tensor, Dim, Reading))
    return not set(map(type, data)) <= {int, float, bool} and any(map(_holds_tensors, data))


def _gathered(data: Any, dtype: DType | None) -> Tensor:
    """Return numbers, arrays, sizes and tensors, in lists of any depth, as one tensor."""
    if isinstance(data, Tensor):
        return as_type(data, dtype or data.dtype)
    if type(data) is Reading and not isinstance(data, int):
        if isinstance(data, np.generic):  # its dtype depends on whether it is in a list
            return from_data(data, dtype)
        return basic.full((), data, dtype_or(dtype))
    if isinstance(data, (Dim, Reading)):
        return basic.full((), data, dtype or int64)
    if not _holds_tensors(data):
        return from_data(data, dtype)
    parts = [_gathered(item, dtype) for item in data]
    common = functools.reduce(dtypes.join, (part.dtype for part in parts))
    if (
        dtype is None
        and common.kind == "f"
        and not any(isinstance(x, Tensor) for x in leaves(data))
    ):
        common = dtypes.default_float()  # as for a list of known numbers
    return stack([as_type(part, common) for part in parts])


def to_tensor(
    data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True
) -> Tensor:
    """Return a new tensor that holds a copy of `data`.

    Python floats get the default dtype; arrays and tensors keep theirs. uint16 means bfloat16.
    """
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = wrap(gpu.cupy().asarray(data))
    if place is None and not gpu.loaded:
        result = _gathered(data, dtype)
    else:
        with devices.using(devices.chosen(place)):
            result = _gathered(data, dtype)
    if not result.stop_gradient:
        result = basic.assign(basic.detach(result))
    elif result is data:
        result = basic.assign(result)
    result = placed(result, place)
    if not stop_gradient:
        result.stop_gradient = False
    return result


def as_tensor(
    data: Any,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Return `to_tensor` of `data`, with PyTorch's keywords."""
    result = to_tensor(data, dtype, device, not requires_grad)
    return placed(result, device, True) if pin_memory else result


def asarray(
    obj: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `obj` as a tensor. `copy` demands or forbids a copy; None copies only if it must."""
    if isinstance(obj, Tensor) and not copy and dtype_or(dtype, obj.dtype) is obj.dtype:
        result = obj if device is None else placed(obj, device)
        if copy is False and result is not obj:
            raise ValueError("asarray: copy=False needs a Tensor that is already on the device")
        if requires_grad:
            result.stop_gradient = False
        return result
    if copy is False:
        raise ValueError("asarray: copy=False needs a Tensor that already has the dtype")
    return to_tensor(obj, dtype, device, not requires_grad)


def from_numpy(ndarray: Array) -> Tensor:
    """Return a tensor that shares the memory of a NumPy array."""
    if not isinstance(ndarray, np.ndarray):
        raise ArgumentError(f"from_numpy: needs a NumPy array, not a {type(ndarray).__name__}")
    if not (ndarray.dtype.isnative and ndarray.flags.aligned):
        raise ValueError("from_numpy: cannot share a byte-swapped or unaligned array")
    array = np.asarray(ndarray).view(dtypes.as_dtype(ndarray.dtype).numpy)
    return basic.from_array(array) if state.tracer else wrap(array)


def _holds_sizes_or_tensors(data: Any) -> bool:
    """Tell whether `data` is a list with a tensor in it, or one of integers with an unknown."""
    if not (isinstance(data, (list, tuple)) and _holds_tensors(data)):
        return False
    items = leaves(data)
    has_tensors = any(isinstance(item, (Tensor, Dim)) for item in items)
    return has_tensors or all(isinstance(item, int) for item in items)


@public_with(amp=Amp.MIXED)
def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """Return a copy of a tensor, array, list or number, written to `output` if that is given."""
    if isinstance(x, (int, float, list, tuple)) and not _holds_sizes_or_tensors(x):
        x = np.atleast_1d(x)  # as in Paddle, a number becomes a vector, and floats are float64
    result = basic.assign(x) if isinstance(x, Tensor) else _gathered(x, None)
    if output is None:
        return result
    edge = output._edge if isinstance(output, Tensor) else None
    overwrite(output, result)
    if edge and not isinstance(edge[0], Leaf) and state.grad_enabled and result.stop_gradient:
        output.stop_gradient, output._edge = True, None  # its old value gets no more gradient
    return output


@public
def clone(x: Tensor) -> Tensor:
    """Return a copy of `x`, through which gradients pass."""
    return basic.assign(x)


@factory()
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """Return a tensor whose every element is `fill_value`: a number, or a tensor that holds one."""
    if isinstance(fill_value, Tensor):
        element = reshape(basic.detach(fill_value), ())
        return basic.expand(as_type(element, dtype_or(dtype)), shape)
    value = float(fill_value) if isinstance(fill_value, str) else as_number(fill_value)
    own = {bool: dtypes.bool_, complex: dtypes.complex128}.get(type(value))
    return basic.full(shape, value, dtype_or(dtype, own))


@spread_sizes(0)
@factory()
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """Return a tensor of zeros."""
    return basic.full(shape, 0, dtype_or(dtype))


@spread_sizes(0)
@factory()
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """Return a tensor of ones."""
    return basic.full(shape, 1, dtype_or(dtype))


@spread_sizes(0)
@factory()
def empty(shape: Any, dtype: Any = None) -> Tensor:
    """Return a tensor whose elements are not specified."""
    return zeros(shape, dtype)


@factory()
def full_like(x: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    """Return a tensor of the shape of `x`, and by default its dtype, filled with `fill_value`."""
    return full(meta_of(x).shape, fill_value, dtype_or(dtype, x.dtype))


@factory()
def zeros_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Return zeros of the shape of `x`, and by default its dtype."""
    return basic.full(meta_of(x).shape, 0, dtype_or(dtype, x.dtype))


@factory()
def ones_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Return ones of the shape of `x`, and by default its dtype."""
    return basic.full(meta_of(x).shape, 1, dtype_or(dtype, x.dtype))


@factory()
def empty_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Return a tensor like `x` whose elements are not specified."""
    return zeros_like(x, dtype)


@op()
def iota(length: Size, dtype: DType = int64) -> Meta:
    """Return the vector 0, 1, ..., `length` - 1."""
    basic.check_lengths((length,))
    return Meta((length,), dtype)


@iota.reference
def _(length: int, dtype: DType, *, xp: Any) -> Array:
    return xp.arange(length).astype(dtype.numpy, copy=False)


def _bound(value: Any, dtype: DType) -> Any:
    """Return a bound of a range as a number or a size, or else as a 0-d float64 tensor."""
    is_whole = dtype.kind in "iu"  # a range of integers drops the fractions of its bounds first
    if isinstance(value, Symbolic) and value.dtype.kind not in "iu":
        value = reshape(basic.detach(value), ())
        return as_size(cast(value, int64)) if is_whole else cast(value, float64)
    value = as_number(value)
    return int(value) if is_whole and isinstance(value, float) and math.isfinite(value) else value


def _step_count(start: Any, end: Any, step: Any, dtype: DType, inclusive: bool) -> Size:
    if isinstance(step, (int, float)) and step == 0:
        raise ValueError("step cannot be 0")
    if all(isinstance(bound, (int, Dim)) for bound in (start, end, step)):
        return sizes.maximum(
            (end - start) // step + 1 if inclusive else -((start - end) // step), 0
        )
    # Paddle counts in the result's precision, and the shapes of saved models depend on that.
    precision = float64 if dtype is float64 else dtypes.float32
    if all(isinstance(bound, (int, float)) for bound in (start, end, step)):
        with np.errstate(all="ignore"):
            first, last, gap = np.array([start, end, step], precision.numpy)
            steps = (last - first) / gap
        if not math.isfinite(steps):
            raise ValueError(f"there is no range from {start} to {end} in steps of {step}")
        return max(math.floor(steps) + 1 if inclusive else math.ceil(steps), 0)
    first, last, gap = (_gathered(bound, precision) for bound in (start, end, step))
    ratio = (last - first) / gap
    whole = cast(ratio, int64)
    rounded_up = ratio >= whole if inclusive else ratio > whole
    return sizes.maximum(as_size(whole + cast(rounded_up, int64)), 0)


def _stepped(start: Any, end: Any, step: Any, dtype: DType, inclusive: bool) -> Tensor:
    given = (0, start, step) if end is None else (start, end, step)
    start, end, step = (_bound(bound, dtype) for bound in given)
    count = _step_count(start, end, step, dtype, inclusive)
    is_whole = all(isinstance(bound, (int, Dim)) for bound in (start, step))
    if is_whole and (start, step) == (0, 1):
        return iota(count, dtype)
    return as_type(iota(count, int64 if is_whole else float64) * step + start, dtype)


def _kind_of(number: Any) -> str:
    return "i" if isinstance(number, int) else np.asarray(number).dtype.kind


@factory()
def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Return the values from `start` up to but not including `end`. A lone bound is the end."""
    kinds = (
        bound.dtype.kind if isinstance(bound, Tensor) else _kind_of(bound)
        for bound in (start, end, step)
    )
    own = dtypes.default_float() if "f" in kinds else int64
    return _stepped(start, end, step, dtype_or(dtype, own), inclusive=False)


@factory()
def range(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Return the values from `start` up to and including `end`, as floats by default."""
    return _stepped(start, end, step, dtype_or(dtype), inclusive=True)


@factory(end="stop", steps="num")
def linspace(start: Any, stop: Any, num: Any, dtype: Any = None) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, both included."""
    count = as_size(int(num) if isinstance(num, float) else num)
    first, last = (reshape(to_tensor(bound, float64), ()) for bound in (start, stop))
    return _spaced(count, (count,), first, last, dtype_or(dtype))


@fused_with_sizes
def _spaced(shape: tuple[Size], first: Tensor, last: Tensor, dtype: DType) -> Tensor:
    gaps: Any = sizes.maximum(shape[0] - 1, 1)
    index = iota(shape[0], float64)
    return as_type(where(index == gaps, last, first + index * ((last - first) / gaps)), dtype)


@public
def logspace(start: Any, stop: Any, num: Any, base: Any = 10.0, dtype: Any = None) -> Tensor:
    """Return `base` to the power of each value of `linspace(start, stop, num)`."""
    powers = reshape(to_tensor(base, float64), ()) ** linspace(start, stop, num, float64)
    return as_type(powers, dtype_or(dtype))


@factory(n="num_rows", m="num_columns")
def eye(num_rows: Any, num_columns: Any = None, dtype: Any = None) -> Tensor:
    """Return a matrix with ones on its diagonal and zeros elsewhere."""
    rows = as_size(num_rows)
    columns = rows if num_columns is None else as_size(num_columns)
    return cast(iota(columns) == reshape(iota(rows), (rows, 1)), dtype_or(dtype))


@public
def meshgrid(*args: Any, indexing: str | None = "ij") -> list[Tensor]:
    """Return each vector spread over the grid of them all. "xy" swaps the first two axes."""
    if indexing not in ("ij", "xy", None):
        raise ValueError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    vectors = tensor_list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
    if any(vector.ndim > 1 for vector in vectors):
        raise ValueError("meshgrid: each input must be a vector or 0-d")
    axes = list(builtins.range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grid = [vectors[axis].meta.numel for axis in axes]
    return [
        basic.expand(
            reshape(x, [length if n == axis else 1 for n, length in enumerate(grid)]), grid
        )
        for x, axis in zip(vectors, axes, strict=True)
    ]
