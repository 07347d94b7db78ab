"""cuBLAS for the stand-in: C functions with its prototypes, and the checks of its manual."""

import ctypes
import traceback
import types
from ctypes import c_int, c_longlong, c_size_t, c_void_p

import ml_dtypes
import numpy as np

from tests.gpu.standin import kernels

_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
_INVALID_VALUE = 7
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_OPERAND = c_void_p, c_int, c_int, c_longlong
LIBRARY = types.SimpleNamespace()
handles = []
product_handles = {}  # piragua keeps its own here, apart from those of a real GPU


def _exported(name, *parameters):
    def export(function):
        def call(*args):
            try:
                function(*args)
            except AssertionError:
                traceback.print_exc()
                return _INVALID_VALUE
            return 0

        setattr(LIBRARY, name, ctypes.CFUNCTYPE(c_int, *parameters)(call))

    return export


@_exported("cublasCreate_v2", c_void_p)
def _(place):
    assert not kernels.captures, "a handle allocates and waits, which breaks a capture"
    handles.append(types.SimpleNamespace(stream=0, workspace=None, mode=0))
    c_void_p.from_address(place).value = len(handles)


@_exported("cublasSetMathMode", c_void_p, c_int)
def _(handle, mode):
    handles[handle - 1].mode = mode


@_exported("cublasSetStream_v2", c_void_p, c_void_p)
def _(handle, stream):
    vars(handles[handle - 1]).update(stream=stream or 0, workspace=None)


@_exported("cublasSetWorkspace_v2", c_void_p, c_void_p, c_size_t)
def _(handle, workspace, size):
    handles[handle - 1].workspace = workspace


def _matrices(address, kind, pitch, step, rows, columns, count, is_transposed=False):
    """Return a stack of column-major matrices."""
    if is_transposed:
        return _matrices(address, kind, pitch, step, columns, rows, count).swapaxes(1, 2)
    assert max(1, rows) <= pitch and step >= 0
    dtype = np.dtype(_TYPES[kind])
    length = (count - 1) * step + (columns - 1) * pitch + rows
    memory = (ctypes.c_char * (length * dtype.itemsize)).from_address(address)
    strides = [n * dtype.itemsize for n in (step, 1, pitch)]
    return np.ndarray((count, rows, columns), dtype, memory, strides=strides)


@_exported(
    "cublasGemmStridedBatchedEx",
    *(c_void_p, *[c_int] * 5, c_void_p, *_OPERAND, *_OPERAND, c_void_p, *_OPERAND, *[c_int] * 3),
)
def _(handle, transa, transb, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute_type, algo) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    state, is_double = handles[handle - 1], c[1] == 1
    assert a[1] == b[1] == c[1] and compute_type == (70 if is_double else 68) and algo == -1
    assert state.workspace or not kernels.captures
    number = ctypes.c_double if is_double else ctypes.c_float
    assert (number.from_address(alpha).value, number.from_address(beta).value) == (1, 0)
    left, right = _matrices(*a, m, k, count, transa), _matrices(*b, k, n, count, transb)
    result = _matrices(*c, m, n, count)
    splits = result.itemsize == 2 and not state.mode & _DISALLOW_REDUCED_PRECISION_REDUCTION

    def part(span):
        return (left[..., span].astype(number) @ right[:, span].astype(number)).astype(result.dtype)

    def work():
        with np.errstate(all="ignore"):  # a sum may be split, with its parts in the result's dtype
            result[...] = (
                part(np.s_[: k // 2]) + part(np.s_[k // 2 :]) if splits else part(np.s_[:])
            )

    kernels.queue(state.stream, work)
