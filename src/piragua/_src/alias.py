"""`import paddle`, served by piragua's own module objects.

Child processes load this file by its path as they start (see `startup/sitecustomize.py`), so it
imports nothing of piragua's: a child that never asks for `paddle` must not pay for NumPy.
"""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_STARTUP_FOLDER = os.path.join(_FOLDER, "startup")


def install_as_paddle() -> None:
    """Make `import paddle` give piragua, in this process and in the Pythons that it starts.

    Call it before anything imports `paddle`. Calling it again does nothing. Children that run in
    another Python environment keep their own `paddle`.

    Raises:
        RuntimeError: if another module named `paddle` is already imported.
    """
    install_finder()
    pass_to_children()


def install_finder() -> None:
    """Serve `paddle` in this process, ahead of any installed Paddle."""
    loaded = sys.modules.get("paddle")
    if loaded is not None and loaded is not sys.modules.get("piragua"):
        raise RuntimeError(
            f"piragua cannot stand in for paddle, because {loaded!r} is already imported. Call "
            "install_as_paddle() before the first `import paddle`, or start with `piragua run`."
        )
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def pass_to_children() -> None:
    """Set the variables that make every later Python of this environment serve `paddle` too."""
    os.environ["PIRAGUA_AS_PADDLE"] = os.path.realpath(sys.prefix)
    inherited = os.environ.get("PYTHONPATH")
    # An empty entry means the current folder, so an empty variable must not become one.
    entries = inherited.split(os.pathsep) if inherited else []
    others = [entry for entry in entries if entry != _STARTUP_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *others])


def _real_name(alias: str) -> str:
    return "piragua" + alias.removeprefix("paddle")


class _Finder:
    """Finds `paddle.x` where `piragua.x` is, without importing it."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "paddle":
            return None
        import importlib.util  # `piragua run` has no time for it

        real = importlib.util.find_spec(_real_name(name))
        if real is None and name == "paddle":
            # Passing would let an installed Paddle answer, and nobody would know.
            raise ModuleNotFoundError(
                "No module named 'piragua', which serves 'paddle' in this process", name="piragua"
            )
        if real is None or real.origin is None:
            return None
        folders = real.submodule_search_locations
        return importlib.util.spec_from_file_location(
            name,
            real.origin,
            loader=_Loader(name, real.origin),
            # A copy, because an empty list would be given the folder of `origin`.
            submodule_search_locations=None if folders is None else list(folders),
        )

    @staticmethod
    def find_distributions(context: object = None) -> list[object]:
        """Answer when Paddle is asked for by name. Installers list all, and see no change."""
        if str(getattr(context, "name", None)).lower() != "paddlepaddle":
            return []
        import runpy
        from importlib.metadata import Distribution
        from pathlib import Path

        version = runpy.run_path(os.path.join(_FOLDER, "core", "release.py"))["PADDLE_VERSION"]
        text = f"Metadata-Version: 2.1\nName: paddlepaddle\nVersion: {version}\nSummary: piragua\n"

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return text if filename == "METADATA" else None

            def locate_file(self, path: str | os.PathLike[str]) -> Path:
                return Path(_FOLDER).parents[1] / path

        return [StandIn()]


class _Loader(SourceFileLoader):
    """Hands out the real module. The base class reads its file for `python -m paddle.x`."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = importlib.import_module(_real_name(self.name))
        self._real_spec = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._real_spec  # the import system has just put the alias's there
        # Importing a submodule under a new name would bind it on its package again, and so replace
        # a function of the same name, such as `amp.auto_cast`. Those that are loaded get it now.
        package = _real_name(self.name)
        for name, submodule in sys.modules.copy().items():
            if name.startswith(package + "."):
                sys.modules.setdefault(self.name + name.removeprefix(package), submodule)
