"""Layers that make, write and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.compat.fluid.calling import activated, layer, op, written
from piragua._src.compat.fluid.modes import guess_mode, need_program
from piragua._src.control import arrays as user_arrays
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.nn import parameter
from piragua._src.ops import arrays, basic, creation, sequences
from piragua._src.ops.gather import gather_slices
from piragua._src.static import training
from piragua._src.static.program import default_main_program

__all__ = [
    *("arange", "array_length", "array_read", "array_write", "assign"),
    *("autoincreased_step_counter", "create_array", "create_global_var", "create_parameter"),
    *("create_tensor", "crop", "cumsum", "eye", "fill_constant", "full", "gather", "increment"),
    *("l2_normalize", "lod_append", "lod_reset", "log_softmax", "ones", "ones_like", "rank"),
    *("reshape", "sampling_id", "scatter_nd", "sequence_concat", "sequence_enumerate"),
    *("sequence_expand", "sequence_expand_as", "sequence_first_step", "sequence_last_step"),
    *("sequence_pad", "sequence_pool", "sequence_reshape", "sequence_scatter", "sequence_slice"),
    *("sequence_softmax", "sequence_unpad", "split", "tensor_array_to_tensor", "tril", "triu"),
    "zeros",
]

Shape = Sequence[Any] | Tensor

lod_append, lod_reset = layer(sequences.lod_append), layer(sequences.lod_reset)
sequence_concat = layer(sequences.sequence_concat)
sequence_enumerate = layer(sequences.sequence_enumerate)
sequence_expand_as = layer(sequences.sequence_expand_as)
sequence_first_step = layer(sequences.sequence_first_step)
sequence_last_step = layer(sequences.sequence_last_step)
sequence_pad, sequence_unpad = layer(sequences.sequence_pad), layer(sequences.sequence_unpad)
sequence_pool, sequence_slice = layer(sequences.sequence_pool), layer(sequences.sequence_slice)
sequence_reshape = layer(sequences.sequence_reshape)
sequence_scatter = layer(sequences.sequence_scatter)
sequence_softmax = layer(sequences.sequence_softmax)


def sequence_expand(x: Tensor, y: Tensor, ref_level: int = -1, name: str | None = None) -> Tensor:
    """Return each sequence of `x` as often as its counterpart in a level of `y` is long."""
    return op("sequence_expand", X=x, Y=y, ref_level=ref_level)


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Tensor:
    """Return a parameter that belongs to no layer."""
    guess_mode(False)
    return parameter.create_parameter(shape, dtype, name, attr, is_bias, default_initializer)


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: Any,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return a tensor that the startup program fills. One name is one tensor of a Program."""
    guess_mode(False)
    if state.tracer is not None and name in state.tracer.program.parameters:
        return state.tracer.program.parameters[name]
    return training.create_global_var(shape, value, dtype, persistable, force_cpu, name)


def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Tensor:
    """Return a tensor to write to. One that is `persistable` holds one element."""
    if persistable:
        return create_global_var([1], 0, dtype, True, name=name)
    guess_mode(False)
    tensor = basic.full((0,), 0, dtype)
    if name is not None:
        tensor.name = name
    return tensor


def autoincreased_step_counter(
    counter_name: str | None = None, begin: int = 1, step: int = 1
) -> Tensor:
    """Return a count that is `begin` in the first run, and grows by `step` with each."""
    need_program()
    name, known = counter_name or "@STEP_COUNTER@", default_main_program().ir.parameters
    if name not in known:
        with using(grad_enabled=False):  # so a clone for testing does not count
            increment(create_global_var([1], begin - 1, "int64", True, name=name), step)
    return known[name]


def fill_constant(
    shape: Shape, dtype: Any, value: Any, force_cpu: bool = False, out: Tensor | None = None
) -> Tensor:
    """Return a tensor full of `value`."""
    value = value.item() if isinstance(value, (np.ndarray, np.generic)) else value
    return written(op("fill_constant", shape=shape, dtype=dtype, value=value), out)


def full(shape: Shape, fill_value: Any, out: Tensor | None = None, dtype: Any = None) -> Tensor:
    """Return a tensor full of `fill_value`, by default of float32."""
    return fill_constant(shape, dtype or "float32", fill_value, out=out)


def zeros(shape: Shape, dtype: Any, force_cpu: bool = False) -> Tensor:
    """Return a tensor of zeros."""
    return fill_constant(shape, dtype, 0)


def ones(shape: Shape, dtype: Any, force_cpu: bool = False) -> Tensor:
    """Return a tensor of ones."""
    return fill_constant(shape, dtype, 1)


def ones_like(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Return ones with the shape and the dtype of `x`."""
    return written(op("fill_any_like", X=x, value=1), out)


def arange(start: Any, end: Any, step: Any = 1, dtype: Any = None, name: Any = None) -> Tensor:
    """Return the numbers from `start` up to `end`, by default as float32."""
    return op("range", start=start, end=end, step=step, dtype=dtype or "float32")


@layer
def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: Any = "float32",
) -> Tensor:
    """Return an identity matrix for each index of `batch_shape`."""
    matrix = creation.eye(num_rows, num_columns, dtype)
    return basic.expand(matrix, (*(batch_shape or ()), *matrix.meta.shape))


def rank(input: Tensor) -> Tensor:
    """Return the number of axes."""
    return fill_constant([1], "int32", input.ndim)


@layer
def _copy(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else basic.from_data(x)


def assign(input: Any, output: Tensor | None = None) -> Tensor:
    """Return a copy of a tensor or an array."""
    return written(_copy(input), output)


def increment(x: Tensor, value: float = 1.0, in_place: bool = True) -> Tensor:
    """Add `value` to a tensor of one element, or return the sum as another."""
    step = int(value) if x.dtype.kind in "iu" else value
    return written(op("increment", X=x, step=step), x if in_place else None)


def cumsum(x: Tensor, axis: Any = None, exclusive: Any = None, reverse: Any = None) -> Tensor:
    """Return the running sums along an axis, by default the last."""
    axis = -1 if axis is None else axis
    return op("cumsum", X=x, axis=axis, exclusive=exclusive, reverse=reverse)


def log_softmax(input: Tensor, axis: Any = None, dtype: Any = None, name: Any = None) -> Tensor:
    """Return the logarithm of the softmax along an axis, by default the last."""
    x = input if dtype is None else op("cast", X=input, out_dtype=dtype)
    return op("log_softmax", X=x, axis=axis)


def l2_normalize(x: Tensor, axis: Any, epsilon: float = 1e-12, name: Any = None) -> Tensor:
    """Return `x` over its length along an axis."""
    axis = 0 if x.ndim == 1 else 1 if axis is None else axis
    return op("norm", X=x, axis=axis, epsilon=epsilon)


def sampling_id(
    x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Tensor:
    """Return a column for each row of probabilities. As in Paddle, `dtype` has no effect."""
    return op("sampling_id", X=x, min=min, max=max, seed=seed)


def reshape(
    x: Tensor,
    shape: Shape,
    actual_shape: Tensor | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `x` in another shape, in which 0 keeps a length and -1 takes what is left."""
    return activated(op("reshape2", X=x, Shape=actual_shape, shape=shape), act)


def split(input: Tensor, num_or_sections: Any, dim: Any = -1, name: Any = None) -> list[Tensor]:
    """Return equal parts, or parts of these lengths."""
    key = "sections" if isinstance(num_or_sections, (list, tuple)) else "num"
    return list(op("split", X=input, axis=dim, **{key: num_or_sections}))


def gather(input: Tensor, index: Tensor, overwrite: bool = True) -> Tensor:
    """Return some rows. Their gradients add up, whatever `overwrite` says."""
    return _rows(input, index)


@layer
def _rows(x: Tensor, index: Tensor) -> Tensor:
    return gather_slices(x, basic.reshape(index, (index.meta.numel,)))


def scatter_nd(index: Tensor, updates: Tensor, shape: Shape, name: Any = None) -> Tensor:
    """Return zeros with `updates` added at the places that `index` gives."""
    return op("scatter_nd_add", X=zeros(shape, updates.dtype), Index=index, Updates=updates)


def crop(x: Tensor, shape: Any = None, offsets: Any = None, name: Any = None) -> Tensor:
    """Return a part of `x`. A tensor for `shape` stands for its own shape."""
    return op(
        "crop", X=x, offsets=offsets, **{"Y" if isinstance(shape, Tensor) else "shape": shape}
    )


def tril(input: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """Return matrices with zeros above a diagonal."""
    return op("tril_triu", X=input, diagonal=diagonal, lower=True)


def triu(input: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """Return matrices with zeros below a diagonal."""
    return op("tril_triu", X=input, diagonal=diagonal, lower=False)


# Tensor arrays, which are lists in eager mode.


def create_array(dtype: Any) -> Any:
    """Return an empty tensor array."""
    guess_mode(False)
    return user_arrays.create_array(dtype)


def array_write(x: Tensor, i: Tensor, array: Any = None) -> Any:
    """Put `x` at index `i` of `array`, or of a new array, and return the array."""
    array = create_array(x.dtype) if array is None else array
    if isinstance(array, list):
        return user_arrays.array_write(x, i, array)
    return overwrite(array, layer(arrays.array_write)(array, x, i))


array_read = layer(user_arrays.array_read)


@layer
def array_length(array: Any) -> Any:
    """Return the number of tensors in an array."""
    return user_arrays.array_length(array)


@layer
def tensor_array_to_tensor(
    input: Any, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Tensor, ...]:
    """Return the tensors of an array joined or stacked, and their lengths along `axis`."""
    return user_arrays.tensor_array_to_tensor(input, axis, use_stack)
