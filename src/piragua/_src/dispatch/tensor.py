"""Tensor handles, and what they point at on the tape.

Their methods are attached in `piragua._src.tensor`, for both kinds at once.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, TypeAlias

import numpy as np

from piragua._src.core import buffers, gpu
from piragua._src.core.dtypes import DType, as_dtype
from piragua._src.core.errors import UnknownValueError
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import copying
from piragua._src.dispatch.primitive import Attrs, Primitive
from piragua._src.ir.program import Value

if TYPE_CHECKING:
    from piragua._src.dispatch.members import Members
else:
    Members = object  # a generated stub, which shows type checkers what is attached at run time

Array: TypeAlias = "np.ndarray[Any, Any]"
Edge: TypeAlias = "tuple[Node, int]"  # a node, and which of its results
serials = itertools.count()


class Tensor(Members):
    """An n-dimensional array that can take part in gradients."""

    __array_ufunc__ = None  # makes `array + tensor` come to `__radd__`
    __hash__ = object.__hash__

    # Packages set attributes on tensors, so there is a `__dict__`, and a new handle need only
    # store what differs from these defaults.
    meta: Meta
    stop_gradient: bool = True
    persistable: bool = False
    is_distributed: bool = False
    _array: Array
    _edge: Edge | None = None  # its place on the tape
    # Counts writes, and lists what must hear of them (see `keepers`). Views share it.
    _version: list[Any] | None = None
    # Whether its memory has the axes in another order than a user expects, or is `frozen`.
    _is_strided = False
    _was_frozen = False
    _origin: Origin | None = None  # if it is a view of a tensor that a taped op made
    _views: list[weakref.ref[Tensor]] | None = None  # those whose origin it is
    _name: str | None = None
    _grad: Tensor | None = None
    _has_master_grad: bool = False  # whether a half's gradient adds up in float32
    _has_sparse_grad = False  # whether rows with a gradient of zero count as having none
    _is_free = False  # whether it follows other operands to their device; see `devices`
    _is_pinned = False

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.meta.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.meta.shape)

    def _counter(self) -> list[Any]:
        if self._version is None:
            self._version = [0, 0, False]
        return self._version

    def _device(self) -> int | None:
        """Return the number of the GPU that holds the data, or None for the host."""
        data: Any = self._array
        return gpu.device_of(data) if self.meta.layout is Layout.DENSE else data.device()

    def _alias(self) -> Tensor:
        """Return a new handle on the same data, off the tape."""
        alias = wrap(self._array, self.meta)
        alias._version = self._counter()
        if self._is_strided:
            alias._is_strided = True
        return alias

    def _contiguous(self) -> Array:
        """Return the array as a user may see it. Until then, ops keep the order that suits them."""
        if self._was_frozen and is_frozen(self) and buffers.thaw(self):
            self._is_strided = False
        if self._is_strided:
            copy = copying.copied(self._array)
            if self._is_strided:  # another thread may have been quicker, and have a view by now
                self._array, self._is_strided = copy, False
        return self._array


class Symbolic(Tensor):
    """A tensor in a Program that is being built. It has a Meta, but no data.

    Its `stop_gradient` is that of its value; see `tracer`.
    """

    _value: Value
    _reads = 0  # how often this handle has been used, which tells a loop what its body reaches

    @property
    def _array(self) -> NoReturn:  # type: ignore[override]
        raise UnknownValueError("a tensor in a Program has no value until the Program runs")

    def _alias(self) -> Tensor:
        return symbolic(self._value)


class Node:
    """One step of a computation. A later node has a larger serial."""

    __slots__ = ("edges", "hooks", "result_metas", "serial")
    takes_none = False  # whether `pull` wants None, not zeros, for a result without a gradient

    def __init__(self, edges: Sequence[Edge | None], result_metas: Sequence[Meta]) -> None:
        self.serial = next(serials)
        self.edges = edges  # where each input's gradient goes
        self.result_metas = result_metas
        self.hooks: dict[int, dict[Any, Callable[[Tensor], Tensor | None]]] | None = None

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Return a gradient for each wanted edge, given one for each result."""
        raise NotImplementedError

    def name(self) -> str:
        """Return a name for this kind of step, as `Tensor.grad_fn` shows it."""
        return f"{type(self).__name__.strip('_')}GradNode"

    @property
    def next_functions(self) -> list[Node]:
        """The steps that this one sends gradients to."""
        return [edge[0] for edge in self.edges if edge]

    def release(self) -> None:
        """Drop what was kept for `pull`."""

    def attach(self, results: Sequence[Tensor]) -> None:
        """Put the results that can have a gradient on the tape."""
        for index, result in enumerate(results):
            if result.meta.dtype.kind in "fc":
                result.stop_gradient = False
                result._edge = (self, index)


class Receiver(Protocol):
    """Takes a leaf's gradients, in place of their being added up. Data parallelism has these."""

    def receive(self, tensor: Tensor, grad: Tensor, /) -> None:
        """Take the gradient of a leaf, as soon as it is complete."""

    def finish(self) -> None:
        """Learn that `backward` has ended."""


class Origin(NamedTuple):
    """How a view was made. It holds for as long as both tensors keep their arrays."""

    whole: Tensor
    steps: tuple[tuple[Primitive, Attrs], ...]
    whole_array: Array
    array: Array


_new = object.__new__


def wrap(array: Array, meta: Meta | None = None) -> Tensor:
    """Return a tensor over `array`, without copying it."""
    tensor = _new(Tensor)
    tensor._array = array
    tensor.meta = Meta(array.shape, as_dtype(array.dtype)) if meta is None else meta
    return tensor


def fresh(array: Array, meta: Meta) -> Tensor:
    """Return a tensor over a new array, whose axes may lie in any order."""
    tensor = _new(Tensor)
    tensor._array, tensor.meta = array, meta
    if not array.flags.c_contiguous:
        tensor._is_strided = True
    return tensor


def frozen(array: Array, meta: Meta) -> Tensor:
    """Return a tensor over memory that nothing writes to, and that others may have too.

    It takes a copy when it is viewed or written to. Until then, the array may repeat elements.
    """
    array.flags.writeable = False
    tensor = wrap(array, meta)
    tensor._is_strided = tensor._was_frozen = True
    return tensor


def freeze(tensor: Tensor) -> bool:
    """Make a tensor `frozen` if nothing else can reach its memory. Tell whether it is so now."""
    if not is_frozen(tensor) and buffers.is_private(tensor):
        tensor._is_strided = tensor._was_frozen = True
        tensor._array.flags.writeable = False
    return is_frozen(tensor)


def is_frozen(tensor: Tensor) -> bool:
    """Tell whether a tensor still has the memory that `frozen` gave it."""
    return tensor._was_frozen and tensor._is_strided and not gpu.is_writeable(tensor._array)


def symbolic(value: Value) -> Symbolic:
    """Return a handle on `value`, off the tape."""
    tensor = _new(Symbolic)
    tensor._value = value
    tensor.meta = value.meta
    return tensor
