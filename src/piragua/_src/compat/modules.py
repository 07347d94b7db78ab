"""Makes the modules of the table, which have no files."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from piragua._src.compat import placeholders, table
from piragua._src.compat.fluid.names import MODULES as PADDLE_1
from piragua._src.compat.members import attach_private_members


def _rows(module: str, rows: dict[str, Any]) -> list[Any]:
    return [row for modules, row in rows.items() if module in modules.split()]


def listed_modules() -> set[str]:
    """Return the name of every module of the tables, and of the packages that they are in."""
    keys = [
        *table.MODULES,
        *PADDLE_1,
        *(key for rows in placeholders.BY_REASON.values() for key in rows),
    ]
    paths = [name.split(".") for key in keys for name in key.split()]
    return {".".join(path[: end + 1]) for path in paths for end in range(len(path))}


_LISTED = listed_modules()


def _row_names(name: str) -> list[str]:
    """Return the names that the tables have for the module `name`. Its own comes last."""
    package, _, own = name.partition(".")
    if package != "piragua":
        return []
    path = own
    for old, new in table.RENAMED.items():
        if f"{path}.".startswith(f"{old}."):
            path = new + path.removeprefix(old)
    return [each for each in dict.fromkeys([path, own]) if each in _LISTED]


def _taken(source: str, names: str) -> dict[str, Any]:
    module = importlib.import_module(f"piragua.{source}".rstrip("."))
    found: dict[str, Any] = {}
    for entry in names.split():
        if entry == "*":
            public = [name for name in vars(module) if not name.startswith("_")]
            values = {name: getattr(module, name) for name in vars(module).get("__all__", public)}
            found |= {k: v for k, v in values.items() if not isinstance(v, ModuleType)}
        else:
            name, _, original = entry.partition("=")
            found[name] = getattr(module, original or name)
    return found


class Placeholder:
    """Stands for a class or a function that packages import, and that cannot be used."""

    refusal: str

    def __new__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse to be called, as a subclass does too."""
        raise NotImplementedError(cls.refusal)

    apply = classmethod(__new__)  # how a PyLayer is called


def _placeholder(module: str, name: str, reason: str) -> type:
    refusal = f"paddle.{module}.{name} is not supported: piragua has no {reason}"
    members = {"refusal": refusal, "__doc__": refusal, "__module__": f"piragua.{module}"}
    return type(name, (Placeholder,), members)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not _row_names(f"{self.__name__}.{name}"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{self.__name__}.{name}")


class _CallablePackage(_Package):
    """A module that has the name of a function, and takes that function's place on its package."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class _Importer:
    """Comes after Python's own finders, so a module that has a file is never made here."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not _row_names(name):
            return None
        return ModuleSpec(name, cls, origin=table.__file__, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _Package(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        members = vars(module)
        for row_name in _row_names(module.__name__):
            for reason, rows in placeholders.BY_REASON.items():
                for name in " ".join(_rows(row_name, rows)).split():
                    members[name] = _placeholder(row_name, name, reason)
            for row in _rows(row_name, table.MODULES) + _rows(row_name, PADDLE_1):
                for source, names in row.items():
                    members |= _taken(source, names)
        if "__wrapped__" in members:
            module.__class__ = _CallablePackage


def serve_private_names() -> None:
    """Let the modules of the table be imported, and tensors have Paddle's private methods."""
    attach_private_members()
    if _Importer not in sys.meta_path:
        sys.meta_path.append(_Importer)
