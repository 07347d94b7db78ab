"""Tells the user's code, which is rewritten and watched, from libraries, which are only called.

A library's function is *pure* if it reads and changes nothing but what it is given. Only those may
run while a function is traced, since later calls do not run them again.
"""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeGuard

from piragua._src.core.process_state import side_effect
from piragua._src.dispatch.opdef import op_of

# The standard library, piragua, and what piragua itself calls.
_PACKAGES = {
    *sys.stdlib_module_names,
    *("piragua", "numpy", "scipy", "ml_dtypes", "opt_einsum", "llvmlite", "PIL", "rich"),
    *("cupy", "cupy_backends", "cuda", "nvmath", "mpi4py", "google", "safetensors"),
}
_PURE_MODULES = {
    *("builtins", "abc", "bisect", "cmath", "collections", "collections_abc", "contextlib", "copy"),
    *("dataclasses", "decimal", "enum", "fractions", "functools", "heapq", "inspect", "itertools"),
    *("json", "keyword", "math", "numbers", "operator", "pprint", "re", "statistics", "string"),
    *("struct", "textwrap", "types", "typing", "unicodedata", "argparse"),
    *("piragua", "numpy", "scipy", "ml_dtypes"),
}
# Parts of those that reach files, devices, other processes or random numbers of their own.
_IMPURE_MODULES = {
    *("numpy.random", "scipy.io", "scipy.stats"),
    *(f"piragua._src.{name}" for name in ("data", "download", "hapi", "inference", "metric")),
    *(f"piragua._src.{name}" for name in ("profiler", "static.executor", "static.saving")),
    *(f"piragua._src.formats.{name}" for name in ("checkpoints", "files", "loading", "saving")),
    *(f"piragua._src.distributed.{name}" for name in ("checkpoints", "objects")),
    *(f"piragua._src.distributed.{name}" for name in ("background", "launching", "spawning")),
    *(f"piragua._src.{name}" for name in ("jit.saving", "static.checkpoints", "static.states")),
    *(f"piragua._src.{name}" for name in ("utils.hub", "vision.folders")),
    *(f"piragua._src.tensor.{name}" for name in ("memory", "streams")),
    *(f"piragua._src.vision.{name}" for name in ("datasets", "images")),
}
_IMPURE_FUNCTIONS = {
    "builtins": {"__import__", "breakpoint", "eval", "exec", "input", "open", "print"},
    "contextlib": {"chdir", "redirect_stderr", "redirect_stdout"},
    "inspect": {"currentframe", "stack"},
    "pprint": {"pp", "pprint"},
    "numpy": {
        *("dump", "fromfile", "genfromtxt", "load", "loadtxt", "memmap", "save", "savetxt"),
        *("savez", "savez_compressed", "set_printoptions", "seterr", "tofile"),
    },
}
_PURE_FUNCTIONS = {"basename", "dirname", "join", "normpath", "split", "splitext"}  # of `os.path`
_ignored: set[str] = set()


def _is_within(module_name: object, modules: Collection[str]) -> bool:
    parts = str(module_name).split(".")
    return any(".".join(parts[:length]) in modules for length in range(1, len(parts) + 1))


def package_of(module_name: object) -> str:
    """Return the first part of a module's name."""
    return str(module_name).partition(".")[0]


def is_library(module_name: object) -> bool:
    """Tell whether the module of this name is left as it is."""
    package = package_of(module_name)
    return package in _PACKAGES or package.startswith("namedtuple_")  # which writes its `__new__`


def is_user_function(value: object) -> TypeGuard[types.FunctionType]:
    """Tell whether `value` is a Python function from outside the libraries."""
    if not isinstance(value, types.FunctionType):
        return False
    return not is_library(value.__globals__.get("__name__"))


def is_pure_module(module_name: object) -> bool:
    """Tell whether a library's module keeps no state, and has no effect, of its own."""
    package = package_of(module_name).lstrip("_")  # `operator` is written in `_operator`
    return package in _PURE_MODULES and not _is_within(module_name, _IMPURE_MODULES)


def module_of(function: object) -> str:
    """Return the name of the module that defines something callable."""
    if op := op_of(function):  # calling a user's op runs our code, which only records it
        return op.__module__ if is_library(op.__module__) else type(op).__module__
    if isinstance(function, types.FunctionType):
        return str(function.__globals__.get("__name__"))
    if isinstance(function, type):
        return str(function.__module__)
    if isinstance(function, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return function.__objclass__.__module__
    if isinstance(function, (types.BuiltinMethodType, types.MethodWrapperType)):
        owner = function.__self__
        if owner is None or isinstance(owner, types.ModuleType):
            return str(function.__module__)
        kinds = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        return next(kind.__module__ for kind in kinds if is_library(kind.__module__))
    if type(function).__name__.startswith(("cython_function", "_ArrayFunctionDispatcher")):
        return str(function.__module__)
    return type(function).__module__


def is_pure(function: object) -> bool:
    """Tell whether something callable from a library is pure."""
    if isinstance(function, type) and issubclass(function, BaseException):
        return True
    module = module_of(function)
    if module == os.path.__name__:
        return getattr(function, "__name__", "") in _PURE_FUNCTIONS
    impure = _IMPURE_FUNCTIONS.get(package_of(module), ())
    return is_pure_module(module) and getattr(function, "__name__", "") not in impure


def keeps_control_flow(function: types.FunctionType) -> bool:
    """Tell whether the user has asked that no tensor decide the statements of `function`."""
    return hasattr(function, "_not_to_static") or _is_within(module_of(function), _ignored)


@side_effect
def ignore_module(modules: Iterable[types.ModuleType]) -> None:
    """Make `to_static` trace the functions of these modules without converting their statements."""
    _ignored.update(module.__name__ for module in modules)


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Make `to_static` trace this function without converting its statements."""
    if func is None:
        return not_to_static
    getattr(func, "__func__", func)._not_to_static = True  # type: ignore[union-attr]
    return func
