"""Makes `package.submodule` work without an import statement, and without loading it up front."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from piragua._src.core.collector import uncollected


def public_names(namespace: Mapping[str, Any]) -> list[str]:
    """Return the names in a public module, bar its submodules."""
    names = [name for name in namespace if not name.startswith("_")]
    return sorted(name for name in names if not isinstance(namespace[name], ModuleType))


def list_names(namespace: dict[str, Any]) -> None:
    """Give a public module its `__all__`. An assignment would hide its names from type checkers."""
    namespace["__all__"] = public_names(namespace)


def lazy_submodules(
    package: str, **homes: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`.

    `homes` gives more names that load on first use, each with the submodule that has it.
    The package's `__all__` is worked out when it is asked for.
    """
    module = sys.modules[package]

    @functools.cache
    def submodules() -> set[str]:
        import pkgutil

        found = pkgutil.iter_modules(module.__path__)
        return {info.name for info in found if not info.name.startswith("__")}

    @uncollected()
    def load(name: str) -> Any:
        return importlib.import_module(f"{package}.{name}")

    def get(name: str) -> Any:
        if name == "__all__":
            return sorted({*public_names(vars(module)), *homes})
        if name in homes:
            return vars(module).setdefault(name, getattr(load(homes[name]), name))
        is_module_name = name.isidentifier() and not name.startswith("__")
        if not is_module_name or importlib.util.find_spec(f"{package}.{name}") is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return load(name)

    return get, lambda: sorted({*vars(module), *submodules(), *homes})
