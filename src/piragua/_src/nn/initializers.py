"""The ways to give a parameter its first value."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import ArgumentError, DTypeError
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import Array, Ints, Symbolic, Tensor
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import from_data, full, meta_of
from piragua._src.ops.random import gaussian, uniform

__all__ = [
    "Assign",
    "Bilinear",
    "Constant",
    "Dirac",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]

_LINEAR = [f"conv{n}d{suffix}" for n in "123" for suffix in ("", "_transpose")]
_LINEAR += ["linear", "sigmoid", *(f"conv_transpose{n}d" for n in "123")]
_GAINS = {**dict.fromkeys(_LINEAR, 1), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}

# What `set_global_initializer` chose, by whether the parameter is a bias.
global_initializers: dict[bool, Initializer | None] = {False: None, True: None}


class LazyGuard:
    """Inside this context, a new parameter gets no value until its `initialize` is called."""

    class _Nesting(threading.local):
        depth = 0

    nesting = _Nesting()

    def __enter__(self) -> None:
        self.nesting.depth += 1

    def __exit__(self, *_: object) -> None:
        self.nesting.depth -= 1


def note_initializer(param: Any, initializer: Any) -> None:
    """In static mode, make `initializer` the one that a startup program runs for `param`."""
    if state.tracer is not None and state.tracer.is_static_mode:
        param._initializer = initializer


class Initializer:
    """Fills a tensor. A subclass defines `sample`, or writes to the tensor in `forward`."""

    def __call__(self, param: Tensor, block: Any = None) -> None:
        """Fill an eager `param` now, even while a Program is being built."""
        if LazyGuard.nesting.depth and hasattr(param, "set_init_func"):
            param.set_init_func(self.forward)
            return
        note_initializer(param, self)
        is_traced = isinstance(param, Symbolic) and state.convert is not None
        with using(tracer=state.tracer if is_traced else None, grad_enabled=False):
            self.forward(param, block)

    def forward(self, param: Tensor, block: Any = None) -> None:
        """Write a sample to `param`."""
        shape = as_ints(meta_of(param, "the parameter").shape)
        overwrite(param, self.sample(shape, param.dtype), rebind=True)

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return a first value for a parameter."""
        raise NotImplementedError(f"{type(self).__name__} must define sample or forward")


@side_effect
def set_global_initializer(
    weight_init: Initializer | None, bias_init: Initializer | None = None
) -> None:
    """Choose the initializers of all later parameters whose ParamAttr has none. None undoes it."""
    for initializer in (weight_init, bias_init):
        if not isinstance(initializer, Initializer | None):
            raise ArgumentError(f"expected an Initializer or None, not {initializer!r:.60}")
    global_initializers.update({False: weight_init, True: bias_init})


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that keeps the variance through an activation. `param` is its slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: there is no gain for {nonlinearity!r}")
    return _GAINS[nonlinearity]


def fans(shape: Ints) -> tuple[int, int]:
    """Return the number of inputs and of outputs that one unit of a weight has."""
    if len(shape) <= 2:  # a matrix is [inputs, outputs], but a filter [outputs, inputs, ...]
        return (shape[0], shape[-1]) if shape else (1, 1)
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise ValueError("Constant: value must be a number, not None")
        self._value = value

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return the filled tensor."""
        return full(shape, self._value, dtype)


class Assign(Initializer):
    """A copy of `value`, whose shape the parameter takes."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        if not isinstance(value, (np.ndarray, list, tuple, Tensor)):
            raise ArgumentError(f"Assign: value must be an array or a list, not {value!r:.60}")
        self._value = np.asarray(value)

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return the copy."""
        return from_data(self._value, dtype)


class Uniform(Initializer):
    """Uniform in `[low, high)`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise ValueError(f"Uniform: high ({high}) is below low ({low})")
        self._low, self._high = low, high

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return a draw."""
        if self._low == self._high:
            return full(shape, self._low, dtype)
        return uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    """Normal with the given mean and standard deviation."""

    def __init__(self, mean: Any = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std_dev = mean, std

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return a draw."""
        return gaussian(shape, self._mean, self._std_dev, dtype=dtype)


class TruncatedNormal(Initializer):
    """Normal, but only between `a` and `b`. These are values, not multiples of `std`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        if a > b or std < 0:
            raise ValueError(f"TruncatedNormal: needs a <= b and std >= 0, not {a}, {b} and {std}")
        self._mean, self._std_dev, self._a, self._b = mean, std, a, b

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return a draw, by inverting the distribution function."""
        from scipy import special

        if dtype not in dtypes.FLOATS:
            raise DTypeError(f"TruncatedNormal: cannot fill a tensor of {dtype.label}")
        if self._std_dev == 0:
            return full(shape, min(max(self._mean, self._a), self._b), dtype)
        # Probabilities near 1 lose their digits, so an interval above the mean is mirrored.
        scale = -self._std_dev if self._a > self._mean else self._std_dev
        low, high = special.ndtr((np.array([self._a, self._b]) - self._mean) / scale)
        share = gpu.to_host(uniform(shape, dtypes.float64, 0.0, 1.0)._array)
        values = self._mean + scale * special.ndtri(low + share * (high - low))
        return from_data(np.clip(values, self._a, self._b), dtype)


def _centred(is_uniform: bool, gain: float, fan: float) -> Initializer:
    """Return the distribution of mean 0 and variance `gain² / fan`."""
    std = abs(gain) / math.sqrt(fan) if fan else 0.0
    return Uniform(-math.sqrt(3) * std, math.sqrt(3) * std) if is_uniform else Normal(0.0, std)


class _Xavier(Initializer):
    _is_uniform: bool

    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        pairs = zip((self._fan_in, self._fan_out), fans(shape), strict=True)
        mean_fan = sum(own if given is None else given for given, own in pairs) / 2
        return _centred(self._is_uniform, self._gain, mean_fan).sample(shape, dtype)


class XavierUniform(_Xavier):
    """Uniform with the variance `2 * gain² / (fan_in + fan_out)`."""

    _is_uniform = True


class XavierNormal(_Xavier):
    """Normal with the variance `2 * gain² / (fan_in + fan_out)`."""

    _is_uniform = False


class _Kaiming(Initializer):
    _is_uniform: bool

    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
        if mode == "fan_out" and fan_in is not None:
            raise ValueError("fan_in cannot be given when mode is 'fan_out'")
        self._fan_in, self._mode = fan_in, mode
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        fan = fans(shape)[self._mode == "fan_out"] if self._fan_in is None else self._fan_in
        return _centred(self._is_uniform, self._gain, fan).sample(shape, dtype)


class KaimingUniform(_Kaiming):
    """Uniform with the variance `gain² / fan`, for the gain of `nonlinearity`."""

    _is_uniform = True


class KaimingNormal(_Kaiming):
    """Normal with the variance `gain² / fan`, for the gain of `nonlinearity`."""

    _is_uniform = False


class Orthogonal(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain`. Later axes count as one."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return a draw."""
        if len(shape) < 2:
            raise ValueError(f"Orthogonal: needs at least 2 axes, not the shape {list(shape)}")
        rows, columns = shape[0], math.prod(shape[1:])
        tall = gaussian((max(rows, columns), min(rows, columns)), dtype=dtypes.widened(dtype))
        basis, triangle = np.linalg.qr(gpu.to_host(tall._array))
        basis *= self._gain * np.sign(np.diagonal(triangle))  # without the signs it is not uniform
        return from_data((basis.T if rows < columns else basis).reshape(shape), dtype)


class Dirac(Initializer):
    """A filter that passes as many channels as it can through a convolution unchanged."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        if not isinstance(groups, int) or groups < 1:
            raise ValueError(f"Dirac: groups must be a positive integer, not {groups!r}")
        self._groups = groups

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return the filter."""
        if len(shape) not in (3, 4, 5) or shape[0] % self._groups:
            raise ValueError(f"Dirac: {list(shape)} is not a filter of {self._groups} groups")
        group = np.eye(shape[0] // self._groups, shape[1])
        weight: Array = np.zeros(shape, dtype.numpy)
        centre: Any = (..., *(length // 2 for length in shape[2:]))
        weight[centre] = np.tile(group, (self._groups, 1))
        return from_data(weight)


class Bilinear(Initializer):
    """A filter that makes a transposed convolution interpolate."""

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return the filter."""
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear: needs 4 axes, the last two equal, not {list(shape)}")
        size = shape[3]
        factor = math.ceil(size / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        # Paddle does not round the row down, and training recipes start from that skewed filter.
        row, column = np.arange(size * size).reshape(size, size) / size, np.arange(size)
        window = (1 - abs(column / factor - centre)) * (1 - abs(row / factor - centre))
        return from_data(np.broadcast_to(window, shape), dtype)
