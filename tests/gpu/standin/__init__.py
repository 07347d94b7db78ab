"""A stand-in for CuPy, over NumPy's memory, that refuses what CuPy refuses.

It has the names, parameters and ufunc loops of `cupy.txt`, which is recorded from real CuPy. Where
CuPy would silently give another answer than NumPy, it raises `Divergence` or gives another too.
"""

import contextlib
import importlib
import sys
import types
from unittest import mock

from piragua._src.codegen import nvrtc
from piragua._src.core import gpu
from piragua._src.runtime import cublas
from tests.gpu import record
from tests.gpu.standin import arrays, blas, cuda, kernels


def _modules():
    names = [*record.MODULES, "cupy.lib", "cupyx", "cupyx.scipy"]
    made = {name: types.ModuleType(name) for name in names} | {"cupy.cuda": cuda}
    for name, module in made.items():
        parent, _, last = name.rpartition(".")
        if parent:
            setattr(made[parent], last, module)
    for line in record.recorded():
        path, kind, *details = line.split()
        home, _, name = path.rpartition(".")
        if kind == "method":
            if name not in vars(arrays.ndarray):
                setattr(arrays.ndarray, name, arrays.function(name, arrays.method(name), details))
            continue
        model = getattr(importlib.import_module(record.MODULES[home]), name, None)
        if model is not None:
            make = {"ufunc": arrays.ufunc, "function": arrays.function}.get(kind)
            setattr(made[home], name, make(name, model, details) if make else model)
    vars(made["cupy"]).update(arrays.OWN, get_default_memory_pool=cuda.get_default_memory_pool)
    made["cupy"].copyto = arrays.on_device_of_first(made["cupy"].copyto)
    made["cupy"].__version__ = record.version()
    made["cupyx"].empty_pinned = cuda.empty_pinned
    return made


MODULES = arrays.MODULES = _modules()
cupy = MODULES["cupy"]


@contextlib.contextmanager
def installed():
    """Make `import cupy` give the stand-in, which has two GPUs, for the length of a block."""
    before = {name: sys.modules.get(name) for name in MODULES}
    sys.modules.update(MODULES)
    loaded, gpu.loaded = gpu.loaded, None
    allocator = cuda.get_allocator()
    try:
        with (
            mock.patch.multiple(
                nvrtc, compiled=kernels.compiled, capabilities=kernels.capabilities
            ),
            mock.patch.object(cublas, "library", lambda: blas.LIBRARY),
            mock.patch.object(cublas, "_handles", blas.product_handles),
            mock.patch.dict(vars(cuda.compiler)),
            mock.patch.object(cuda._Program, "compile", cuda._Program.compile),
        ):
            yield cupy
    finally:
        gpu.loaded = loaded
        cuda.set_allocator(allocator)
        cuda.runtime.setDevice(0)
        for name, module in before.items():
            sys.modules.pop(name)
            if module is not None:
                sys.modules[name] = module
