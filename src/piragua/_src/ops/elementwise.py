"""The elementwise family: a whole op from one scalar functor.

The family owns promotion, broadcasting, LoD and the reference kernel. The compiler traces the same
functor into whichever loop the op is fused with.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import Any, overload

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import ArgumentError, DTypeError, reworded
from piragua._src.core.meta import Meta, broadcast_shapes
from piragua._src.core.readings import Reading
from piragua._src.core.sizes import Dim, may_equal
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Array, OpDef, Tag, Tensor, devices
from piragua._src.dispatch.attributes import as_number
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.keywords import Keywords
from piragua._src.dispatch.opdef import Function
from piragua._src.dispatch.primitive import GradientRule
from piragua._src.dispatch.state import state
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, filled_like, from_array, full, reshape

# ml_dtypes computes these in float32 and rounds once, as `on_arrays` does in more calls.
_EXACT_IN_BFLOAT16 = ("add", "subtract", "multiply")
_REAL_NUMBERS = (int, float)
MIN_FUSED_GRADIENT = 1 << 15  # elements; a rule is only a few ops


class Elementwise(OpDef[Tensor]):
    """An op whose functor takes operands annotated `Scalar` or `Mask`, and then attributes.

    `integers_as` is the dtype that integer operands are converted to first. `result` gives the
    result's dtype from the operands'. `ufunc` names a NumPy shortcut for the functor. `on_sizes`
    says that the op can work on Dims. With `heeds_0d`, a 0-d operand widens the result as any other
    tensor does; Paddle decides that op by op. Gradient rules are written as for real numbers: a
    complex op is taken to be holomorphic unless it says otherwise. `may_raise` says that the
    functor refuses some floats.
    """

    operand_annotations = ("Scalar", "Mask")

    def __init__(
        self,
        functor: Callable[..., Scalar],
        *,
        integers_as: DType | None = None,
        result: Callable[[DType], DType] | None = None,
        ufunc: str | None = None,
        on_sizes: bool = False,
        heeds_0d: bool = False,
        is_holomorphic: bool = True,
        may_raise: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(functor, **options)
        self.tags |= Tag.SIZE_FREE
        self.payoff = self.payoff or work.STREAMING
        if not may_raise:
            self.tags |= Tag.TOTAL
        self.functor = functor
        self.meta_rule = self._meta_rule
        self.reference(self.on_arrays)
        if ufunc:
            self.kernels.append(
                Kernel(getattr(np, ufunc), dtypes=dtypes.NUMBERS - dtypes.LOW_PRECISION)
            )
        if ufunc in _EXACT_IN_BFLOAT16:
            self.kernels.append(Kernel(getattr(np, ufunc), "cpu", dtypes={dtypes.bfloat16}))
        if on_sizes:
            self.on_sizes(functor)
        self._integers_as, self._result, self._is_holomorphic = integers_as, result, is_holomorphic
        self._heeds_0d = heeds_0d
        self._function = getattr(np, ufunc) if ufunc else functor
        self._check: Callable[..., Any] | None = None
        self._promoted = [n for n, kind in enumerate(self._operand_kinds) if kind == "Scalar"]

    def check(self, function: Function) -> Function:
        """Declare a function that takes the attributes, and raises if they make no sense."""
        self._check = function
        return function

    def by_keyword(self, function: Function) -> Function:
        """Declare the public form of the op, where that has options which the functor has not.

        It serves every call but one that gives just the functor's arguments, by position.
        """
        function.__name__ = self.__name__  # for error messages
        self._keywords = Keywords(function, {})
        self._call_by_name = function  # type: ignore[method-assign]
        return function

    def checked_operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return tensors of one dtype. Beside a tensor, numbers and arrays are operands too."""
        dtype = None
        for operand in operands:
            if not isinstance(operand, Tensor) or dtype not in (None, operand.meta.dtype):
                break
            dtype = operand.meta.dtype
        else:
            if self._integers_as is None or operands[0].meta.dtype.kind in "fc":
                return operands
        if len(operands) == 2 and state.tracer is None:  # `x * 0.5` is too common for the long way
            x, y = operands
            if type(y) in _REAL_NUMBERS and isinstance(x, Tensor) and x.meta.dtype.kind == "f":
                return x, _constant(y, x.meta.dtype, math.copysign(1, y))
            if type(x) in _REAL_NUMBERS and isinstance(y, Tensor) and y.meta.dtype.kind == "f":
                return _constant(x, y.meta.dtype, math.copysign(1, x)), y
        try:
            return self._promote(operands)
        except (TypeError, ValueError) as error:
            raise reworded(error, f"{self.label}: ") from None

    def _promote(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        if not any(isinstance(operand, Tensor) for operand in operands):
            found = type(operands[0]).__name__
            raise ArgumentError(f"{self.operand_names[0]} must be a Tensor, not {found}")
        given = list(map(_tensor_or_number, self.operand_names, operands))
        dtype = common_dtype([given[position] for position in self._promoted], self._heeds_0d)
        self.check_dtype(self.operand_names[self._promoted[0]], dtype)
        if self._integers_as and dtype.kind not in "fc":
            dtype = self._integers_as
        if self._result is always_bool and not all(_fits(x, dtype) for x in given):
            dtype = dtypes.int64  # wrapped into uint8, 300 would be below 200
        for position, x in enumerate(given):
            if position in self._promoted:
                given[position] = (as_type if isinstance(x, Tensor) else _number)(x, dtype)
            elif not isinstance(x, Tensor):
                given[position] = full((), x, dtypes.bool_)
        return tuple(given)

    def _meta_rule(self, *args: Any) -> Meta:
        metas: tuple[Meta, ...] = args[: len(self.operand_names)]
        if self._check:
            self._check(*args[len(metas) :])
        dtype = metas[self._promoted[0]].dtype
        for name, kind, meta in zip(self.operand_names, self._operand_kinds, metas, strict=True):
            wanted = dtype if kind == "Scalar" else dtypes.bool_
            if meta.dtype is not wanted:
                raise DTypeError(f"{name} is {meta.dtype.label}, but must be {wanted.label}")
        shape = broadcast_shapes(*(meta.shape for meta in metas))
        lod = next((meta.lod for meta in metas if meta.lod and meta.rank == len(shape)), ())
        return Meta(shape, self._result(dtype) if self._result else dtype, lod=lod)

    def on_arrays(self, *args: Any) -> Array:
        """Apply the functor to arrays. This is the reference kernel."""
        narrow = args[self._promoted[0]].dtype
        if narrow.kind == "V" or (narrow.kind == "f" and narrow.itemsize < 4):
            wide = list(args)
            for position in self._promoted:
                wide[position] = wide[position].astype(np.float32)
            result = self._function(*wide)
        else:
            result = self._function(*args)
        for arg in args:
            if result is arg:
                return result.copy()
        return result

    def vjp(self, *operands: str) -> Callable[[Function], Function]:
        """Declare a gradient rule, as `OpDef.vjp` does. On large tensors it is one kernel."""
        declare = super().vjp(*operands)

        def declare_wrapped(function: Function) -> Function:
            declare(function)
            rule: Any = function
            parameters = self.rules[operands[0]].parameters
            if len(parameters) > 1 and not any(name.endswith("_meta") for name in parameters):
                rule.__name__ = f"{self.label}_grad"  # for errors and the profiler
                rule = fused(least=MIN_FUSED_GRADIENT)(rule)
            if self._is_holomorphic and self.accepts & dtypes.COMPLEX:
                rule = functools.partial(_conjugated, rule, parameters.index("grad"))
            self.rules |= dict.fromkeys(operands, GradientRule(rule, operands, parameters))
            return function

        return declare_wrapped


def _conjugated(rule: Callable[..., Any], position: int, *args: Any) -> Any:
    """A complex gradient is `grad * conj(derivative)`, which is `conj(conj(grad) * derivative)`."""
    if args[position].meta.dtype.kind != "c":
        return rule(*args)
    answer = rule(*args[:position], conj(args[position]), *args[position + 1 :])
    return tree_map(lambda grad: grad if grad is None else conj(grad), answer)


def _tensor_or_number(name: str, operand: Any) -> Any:
    if isinstance(operand, np.generic):
        return operand.item()
    if type(operand) is Reading:
        return operand.number
    if isinstance(operand, (Tensor, int, float, complex, Dim)):
        return operand
    if isinstance(operand, np.ndarray):
        return from_array(operand.copy())
    if isinstance(operand, (list, tuple)):
        array = np.array(operand)
        return from_array(
            array.astype(dtypes.default_float().numpy) if array.dtype == float else array
        )
    raise ArgumentError(f"{name} must be a Tensor or a number, not {type(operand).__name__}")


@functools.lru_cache(maxsize=256)
def _constant(number: float, dtype: DType, sign: float) -> Tensor:
    """Return a 0-d tensor that calls share. `sign` keeps 0.0 and -0.0 apart in the cache."""
    with devices.using(None):  # from there it follows any operand
        constant = full((), number, dtype)
    constant._is_free = True  # even if no GPU is in use yet
    return constant


def _number(number: Any, dtype: DType) -> Tensor:
    if state.tracer is None and type(number) in _REAL_NUMBERS:
        return _constant(number, dtype, math.copysign(1, number))
    return full((), number, dtype)


def _fits(operand: Any, dtype: DType) -> bool:
    if dtype.kind in "iu" and isinstance(operand, Dim):
        return dtype.itemsize >= 4
    if dtype.kind not in "iu" or not isinstance(operand, int):
        return True
    count = 1 << 8 * dtype.itemsize
    lowest = 0 if dtype.kind == "u" else -count // 2
    return lowest <= operand < lowest + count


def common_dtype(operands: Collection[Any], heeds_0d: bool = False) -> DType:
    """Return the dtype in which tensors and Python numbers are combined."""
    tensors = [x.meta for x in operands if isinstance(x, Tensor)]
    dtype, is_0d = (tensors[0].dtype, not tensors[0].shape) if tensors else (dtypes.bool_, True)
    for meta in tensors[1:]:
        if heeds_0d and (is_0d or not meta.shape):
            dtype = dtypes.join(dtype, meta.dtype)
        else:
            dtype = dtypes.promote(dtype, meta.dtype, is_0d, not meta.shape)
        is_0d = is_0d and not meta.shape
    numbers = (x for x in operands if not isinstance(x, Tensor))
    return functools.reduce(dtypes.promote_with_number, numbers, dtype)


def single_value(value: Any, what: str) -> Any:
    """Return a number as a Python number, and a tensor of one element as a 0-d tensor."""
    if not isinstance(value, Tensor):
        try:
            return as_number(value)
        except ArgumentError as error:
            raise reworded(error, f"{what} ") from None
    if not may_equal(value.meta.numel, 1):
        raise ValueError(f"{what} must have one element, not the shape {list(value.meta.shape)}")
    return reshape(value, ()) if value.ndim else value


def zero_gradient(grad: Tensor) -> Tensor:
    """The gradient rule of a step function."""
    return filled_like(grad, 0)


class Declaration:
    """A decorator that makes an op. Called with more options, it gives another decorator."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    @overload
    def __call__(self, functor: Callable[..., Scalar], /) -> Elementwise: ...
    @overload
    def __call__(self, /, **options: Any) -> Declaration: ...
    def __call__(self, functor: Any = None, /, **options: Any) -> Elementwise | Declaration:
        """Make the op, or add `options`."""
        if functor is None:
            return Declaration(self._options | options)
        return Elementwise(functor, **self._options)


def elementwise(**options: Any) -> Declaration:
    """Make an op from a scalar functor. The options are those of `Elementwise` and `OpDef`."""
    return Declaration(options)


def always_bool(dtype: DType) -> DType:
    """The `result` of a test."""
    return dtypes.bool_


@elementwise(accepts=dtypes.NUMBERS, is_holomorphic=False)
def conj(x: Scalar) -> Scalar:
    """Return the complex conjugate of `x`."""
    return scalar.conj(x) if x.dtype.kind == "c" else x


@conj.vjp("x")
def _(grad: Tensor) -> Tensor:
    return conj(grad)


def conj_if_complex(x: Tensor) -> Tensor:
    """Return the conjugate of `x`, without a copy where it is real."""
    return conj(x) if x.dtype.kind == "c" else x
