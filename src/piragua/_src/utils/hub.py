"""Runs the `hubconf.py` of a folder or a repository. That is code: load only what you trust."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from piragua._src.core.errors import require
from piragua._src.dispatch import devices
from piragua._src.download import cache_folder, fetched, unpack
from piragua._src.static import checkpoints

# The address of an archive, and the default branch.
HOSTS = {
    "github": ("https://github.com/{repository}/archive/{branch}.zip", "main"),
    "gitee": ("https://gitee.com/{repository}/repository/archive/{branch}.zip", "master"),
}


def _folder(repo_dir: Any, source: str, force_reload: bool) -> Path:
    if source == "local":
        return Path(repo_dir).absolute()
    if source not in HOSTS:
        raise ValueError(f"source must be github, gitee or local, not {source!r}")
    parts = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w./-]*))?", os.fspath(repo_dir))
    if parts is None:
        raise ValueError(f"{repo_dir!r} is not of the form owner/name or owner/name:branch")
    address, branch = HOSTS[source][0], parts[2] or HOSTS[source][1]
    cache = cache_folder("hub", source, parts[1], branch.replace("/", "%2F"))
    if force_reload or not any(cache.glob("*/hubconf.py")):
        url = address.format(repository=parts[1], branch=branch)
        return Path(unpack(fetched(url, cache, None, reuse=False)))
    return max(cache.glob("*/hubconf.py"), key=os.path.getmtime).parent


def _entries(repo_dir: Any, source: str, force_reload: bool) -> dict[str, Callable[..., Any]]:
    path = _folder(repo_dir, source, force_reload) / "hubconf.py"
    if not path.is_file():
        raise RuntimeError(f"there is no hubconf.py in {path.parent}")
    spec: Any = importlib.util.spec_from_file_location("hubconf", path)
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(path.parent))
    needed = getattr(module, "dependencies", ())
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        raise RuntimeError(f"{path} needs these packages: {', '.join(missing)}")
    members = sorted(vars(module).items())
    return {name: value for name, value in members if callable(value) and name[0] != "_"}


def _entry(repo_dir: Any, model: str, source: str, force_reload: bool) -> Callable[..., Any]:
    entries = _entries(repo_dir, source, force_reload)
    if model not in entries:
        raise RuntimeError(f"hubconf.py has no {model!r}; it offers {list(entries)}")
    return entries[model]


def entry_names(repo_dir: Any, source: str = "github", force_reload: bool = False) -> list[str]:
    """Return the names of the models. `repo_dir` is `owner/name[:branch]`, or a local folder."""
    return list(_entries(repo_dir, source, force_reload))


def entry_help(
    repo_dir: Any, model: str, source: str = "github", force_reload: bool = False
) -> str | None:
    """Return the docstring of a model."""
    return _entry(repo_dir, model, source, force_reload).__doc__


def load(
    repo_dir: Any, model: str, source: str = "github", force_reload: bool = False, **kwargs: Any
) -> Any:
    """Return a model, made with `kwargs`."""
    return _entry(repo_dir, model, source, force_reload)(**kwargs)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    check_hash: str | bool = False,
    file_name: str | None = None,
    map_location: str | None = None,
) -> Any:
    """Download a checkpoint, or a zip file of one, into `model_dir` once, and load it.

    `check_hash` is its MD5 sum. `map_location` is a device, or "numpy" for arrays.
    """
    require(check_hash is not True, "check_hash", check_hash, "an MD5 sum or False")
    home = Path(os.environ.get("PADDLE_HOME") or cache_folder()).expanduser()
    folder = home / "hub" / "checkpoints" if model_dir is None else Path(model_dir)
    path = str(fetched(url, folder, str(check_hash) if check_hash else None, name=file_name))
    with open(path, "rb") as stream:
        is_zipped = stream.read(2) == b"PK" and zipfile.is_zipfile(stream)
    if is_zipped:
        path = unpack(path)
    if map_location in ("numpy", "np"):
        return checkpoints.load(path, return_numpy=True)
    with devices.using(devices.chosen(map_location)):
        return checkpoints.load(path)
