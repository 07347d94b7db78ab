"""Matrix products in cuBLAS, through ctypes. CuPy's own wrappers refuse to be captured."""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType

WORKSPACE = 32 << 20  # bytes; what cuBLAS asks for on an H100
_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F = 68, 70
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # or the parts of a long sum are rounded to halves
_MAX_INT = 2**31 - 1
_FACTORS = {_COMPUTE_32F: np.array([1, 0], "float32"), _COMPUTE_64F: np.array([1, 0], "float64")}
_MATRICES = c_void_p, c_int, c_int, c_longlong  # address, type, pitch and step
_PARAMETERS = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),  # handle, two transposes, m, n and k
        *(c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES),  # alpha, a, b, beta and c
        *(c_int, c_int, c_int),  # count, compute type and algorithm
    ],
}
_handles: dict[int, Handle] = {}
_making = threading.Lock()


class Matrices(NamedTuple):
    """A stack of column-major matrices. `pitch` and `step` lead to the next column and matrix."""

    is_transposed: bool
    address: int
    pitch: int
    step: int


@functools.cache
def library() -> Any:
    """Return cuBLAS, from where CuPy finds it."""
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
    return ctypes.CDLL(found.abs_path)


class Handle:
    """The state of cuBLAS for the current GPU. All threads share it, and take turns."""

    def __init__(self) -> None:
        self._functions = {name: getattr(library(), name) for name in _PARAMETERS}
        for name, function in self._functions.items():
            function.argtypes = _PARAMETERS[name]
        self._address, self._turn = c_void_p(), threading.Lock()
        self._call("cublasCreate_v2", ctypes.byref(self._address))
        self._call("cublasSetMathMode", self._address, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def _call(self, name: str, *args: object) -> None:
        if status := self._functions[name](*args):
            raise RuntimeError(f"{name} failed with cuBLAS's status {status}")

    def multiply(
        self,
        operands: tuple[Matrices, Matrices, Matrices],
        lengths: tuple[int, int, int],
        count: int,
        dtype: DType,
        workspace: int,
        stream: int,
    ) -> None:
        """Queue `count` products `c = a @ b`. `lengths` are those of c, and then of the sums."""
        if (longest := max(*lengths, count, *(x.pitch for x in operands))) > _MAX_INT:
            raise ValueError(f"matmul: a length of {longest} is more than cuBLAS takes")
        a, b, c = [(x.address, _DATA_TYPES[dtype], x.pitch, x.step) for x in operands]
        transposes = [x.is_transposed for x in operands[:2]]
        # Halves go through the tensor cores, and are summed in float32.
        precision = _COMPUTE_64F if dtype is dtypes.float64 else _COMPUTE_32F
        one = _FACTORS[precision].ctypes.data
        zero = one + _FACTORS[precision].itemsize
        with self._turn:
            self._call("cublasSetStream_v2", self._address, stream)  # it forgets the workspace
            # Without one, a graph would have to allocate it.
            self._call("cublasSetWorkspace_v2", self._address, workspace, WORKSPACE)
            self._call(
                "cublasGemmStridedBatchedEx",
                *(self._address, *transposes, *lengths, one, *a, *b, zero, *c),
                *(count, precision, _DEFAULT_ALGORITHM),
            )


def handle(device: int) -> Handle:
    """Return the handle of `device`, which is the current GPU. No capture may be under way."""
    with _making:
        if device not in _handles:
            _handles[device] = Handle()
        return _handles[device]
