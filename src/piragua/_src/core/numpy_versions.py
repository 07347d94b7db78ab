"""What NumPy 1.26 and NumPy 2 do differently. Many packages for Paddle pin the first."""

from __future__ import annotations

import contextvars
import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
IS_NUMPY_1 = np.__version__.startswith("1.")
_RESHAPE_TAKES_COPY = not np.__version__.startswith(("1.", "2.0."))


class _QuietThread:
    """Stands in for a context under NumPy 1, which keeps its error state by thread."""

    def copy(self) -> _QuietThread:
        return self

    def run(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)


def _quiet_context() -> contextvars.Context:
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return context


# Paddle overflows and divides by zero in silence. NumPy 2 keeps its error state in a context
# variable, and entering a copy of this context costs a tenth of what `np.errstate` does.
QUIET = _QuietThread() if IS_NUMPY_1 else _quiet_context()


def reshaped_view(array: np.ndarray[Any, Any], shape: Sequence[Any]) -> np.ndarray[Any, Any]:
    """Return a view of `array` with another shape, or raise ValueError if that takes a copy."""
    if _RESHAPE_TAKES_COPY:
        return array.reshape(shape, copy=False)
    reshaped = array.reshape(shape)
    if array.size and not np.may_share_memory(reshaped, array):
        raise ValueError("the array cannot have this shape without a copy")
    return reshaped


def extension_module() -> ModuleType:
    """Return the module that holds NumPy's compiled code."""
    return importlib.import_module(f"numpy.{'core' if IS_NUMPY_1 else '_core'}._multiarray_umath")


def sign_of(x: Any) -> Any:
    """Return `x / abs(x)`, or 0. For a complex number, NumPy 1 gives the sign of its real part."""
    if IS_NUMPY_1 and np.iscomplexobj(x):
        return np.where(x == 0, x, x / abs(x))
    return np.sign(x)
