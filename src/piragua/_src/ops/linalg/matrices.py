"""What the ops on matrices share: checks, small compositions, and the way to LAPACK."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, broadcast_shapes
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.ops import work
from piragua._src.ops.basic import meta_of
from piragua._src.ops.creation import eye
from piragua._src.ops.diagonals import diagonal
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.joining import exact_slice
from piragua._src.ops.shapes import matrix_transpose

LAPACK = dtypes.COMPLEX | {dtypes.float32, dtypes.float64}
MAX_NATIVE_SIDE = 1024  # a generated kernel factors a matrix on one thread, and LAPACK on all
_MIN_THREADED_ELEMENTS = 600 * 600  # on fewer, LAPACK's threads gain little
_MIN_OWN_PRECISION_SIDE = 48  # on smaller matrices, a loop in Python costs more than float64 does


def _pays_to_factor(call: Workload) -> bool:
    return work.revisits_on_host(call) and int(call.operands[0].shape[-1]) <= MAX_NATIVE_SIDE


FACTORING = Payoff(_pays_to_factor)


def split_matrices(x: Meta) -> tuple[Shape, Size, Size]:
    """Return the batch's shape and the numbers of rows and columns, or refuse a vector."""
    if x.rank < 2:
        raise ValueError(f"needs matrices, but got the shape {list(x.shape)}")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def split_squares(x: Meta) -> tuple[Shape, Size]:
    """Return the batch's shape and the length of a side, or refuse what is not square."""
    batch, rows, columns = split_matrices(x)
    if not sizes.may_equal(rows, columns):
        raise ValueError(f"needs square matrices, but got the shape {list(x.shape)}")
    return batch, sizes.better_known(rows, columns)


def squares(x: Meta) -> Meta:
    """Return the Meta of a result that has a square matrix for each in `x`."""
    batch, side = split_squares(x)
    return Meta((*batch, side, side), x.dtype)


def solution(x: Meta, y: Meta) -> Meta:
    """Return the Meta of the solution of the square systems `x` for the columns of `y`."""
    (batch, side), (others, rows, columns) = split_squares(x), split_matrices(y)
    if x.dtype is not y.dtype:
        raise DTypeError(f"the matrix is {x.dtype.label}, but the right side is {y.dtype.label}")
    if not sizes.may_equal(side, rows):
        raise ValueError(f"cannot solve {list(x.shape)} for the right side {list(y.shape)}")
    return Meta(
        (*broadcast_shapes(batch, others), sizes.better_known(side, rows), columns), x.dtype
    )


def adjoint(x: Tensor) -> Tensor:
    """Return the conjugate transposes."""
    return conj_if_complex(matrix_transpose(x))


def main_diagonal(x: Tensor) -> Tensor:
    """Return the diagonal of each matrix."""
    return diagonal(x, 0, -2, -1)


def identity_like(x: Tensor) -> Tensor:
    """Return one matrix of the size and dtype of those in `x`, with ones on its diagonal."""
    _, rows, columns = split_matrices(meta_of(x))
    return devices.beside(x, eye, rows, columns, x.dtype)


def cut(x: Tensor, axis: int, count: Size) -> tuple[Tensor, Tensor]:
    """Return the first `count` rows (`axis` is -2) or columns (-1), and the rest."""
    axis += x.ndim
    return exact_slice(x, axis, 0, count), exact_slice(x, axis, count, x.meta.shape[axis] - count)


def has_large_matrices(x: Array) -> bool:
    """Tell whether to call SciPy for each matrix. NumPy takes a whole batch, but in float64."""
    return x.size > 0 and min(x.shape[-2:]) >= _MIN_OWN_PRECISION_SIDE


def has_huge_matrices(x: Array) -> bool:
    """Do what `has_large_matrices` does, for an op with a generated kernel.

    That leaves the nearly singular matrices to the reference kernel, and they need float64.
    """
    return x.size > 0 and x.shape[-1] > MAX_NATIVE_SIDE


def for_each_matrix(
    function: Callable[..., Sequence[Array]], metas: Sequence[Meta], *operands: Array
) -> tuple[Array, ...]:
    """Return the results of a function of single matrices, for batches that broadcast."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    whole = [np.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
    results = tuple(np.empty(as_ints(meta.shape), meta.dtype.numpy) for meta in metas)
    is_small = all(math.prod(x.shape[-2:]) < _MIN_THREADED_ELEMENTS for x in operands)
    with _one_lapack_thread() if is_small else contextlib.nullcontext():
        for at in np.ndindex(batch) if all(x.size for x in whole) else ():
            for result, part in zip(results, function(*(x[at] for x in whole)), strict=True):
                result[at] = part
    return results


@functools.cache
def _lapack_library() -> ctypes.CDLL:
    from scipy.linalg import cython_lapack

    return ctypes.CDLL(cython_lapack.__file__)


@contextlib.contextmanager
def _one_lapack_thread() -> Iterator[None]:
    """OpenBLAS's threads spin long after a call, on the cores that generated kernels need."""
    library = _lapack_library()
    is_known = hasattr(library, "scipy_openblas_get_num_threads")  # as in SciPy's own wheels
    threads = library.scipy_openblas_get_num_threads() if is_known else 1
    if threads == 1:
        yield
        return
    library.scipy_openblas_set_num_threads(1)
    try:
        yield
    finally:
        library.scipy_openblas_set_num_threads(threads)


def or_refuse(function: Callable[..., Array], *args: Any, fault: str) -> Array:
    """Call one of NumPy's routines, and say `fault` if it fails."""
    try:
        return function(*args)
    except np.linalg.LinAlgError:
        raise ValueError(fault) from None
