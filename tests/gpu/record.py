"""Writes what real CuPy offers to `cupy.txt`: `python -m tests.gpu.record`.

CuPy imports without a driver. The first line has its version, which must be the earliest that the
extras allow. Any other has a name, and then its parameters or a ufunc's loops.
"""

import importlib
import inspect
import pathlib
import re

import numpy as np

PATH = pathlib.Path(__file__).parent / "standin" / "cupy.txt"
MODULES = {
    "cupy": "numpy",
    "cupy.fft": "numpy.fft",
    "cupy.lib.stride_tricks": "numpy.lib.stride_tricks",
    "cupyx.scipy.special": "scipy.special",
}


def parameters(function):
    """Return the names of the parameters, from the first line of the docstring if it is Cython."""
    try:
        found = inspect.signature(function).parameters.values()
        names = ["*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in found]
    except ValueError:
        line = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", (function.__doc__ or "").partition("\n")[0])
        if line is None:
            return None
        names = [part.partition("=")[0].partition(":")[0].split()[-1] for part in _parts(line[1])]
    return [name for name in names if name not in ("self", "*", "/")]


def _parts(text):
    return [part for part in re.sub(r"\[.*?\]|\(.*?\)", "", text).split(",") if part.strip()]


def lines():
    """Yield a line for each thing that CuPy has under the name that NumPy or SciPy has it."""
    import cupy

    for ours, theirs in MODULES.items():
        module, model = importlib.import_module(ours), importlib.import_module(theirs)
        for name in sorted(getattr(model, "__all__", ["as_strided", "sliding_window_view"])):
            found = getattr(module, name, None)
            if isinstance(found, cupy.ufunc):
                yield " ".join([f"{ours}.{name}", "ufunc", *found.types])
            elif found is getattr(model, name):
                yield f"{ours}.{name} same"
            elif inspect.isroutine(found) and (names := parameters(found)) is not None:
                yield " ".join([f"{ours}.{name}", "function", *names])
    for name in dir(cupy.ndarray):
        found = getattr(cupy.ndarray, name)
        if not name.startswith("_") and hasattr(np.ndarray, name) and callable(found):
            yield " ".join([f"cupy.ndarray.{name}", "method", *parameters(found)])


def version():
    return PATH.read_text().partition("\n")[0]


def recorded():
    """Return what `lines` gave."""
    return PATH.read_text().splitlines()[1:]


if __name__ == "__main__":
    heading = importlib.import_module("cupy").__version__
    PATH.write_text("\n".join([heading, *lines()]) + "\n")
