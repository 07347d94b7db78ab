"""Object code on disk. The cache is optional: any failure only means compiling again."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pathlib
import tempfile

_MOST_BYTES = 256 << 20
_CHECK_BYTES = hashlib.sha256().digest_size


def folder() -> pathlib.Path | None:
    """Return the cache's folder, or None if it is turned off or the user has no home."""
    chosen = os.environ.get("PIRAGUA_CACHE_DIR")
    if chosen is not None:
        return pathlib.Path(chosen).expanduser() / "kernels" if chosen else None
    import platformdirs

    # For a user who has no home, old versions give a path that starts with `~`, and new ones raise.
    with contextlib.suppress(RuntimeError):
        if (path := platformdirs.user_cache_path("piragua", appauthor=False)).is_absolute():
            return path / "kernels"
    return None


def _private_folder() -> pathlib.Path:
    """Return the folder, unless another user could have put code in it."""
    path = folder()
    if path is None:
        raise FileNotFoundError("PIRAGUA_CACHE_DIR names no folder")
    path.mkdir(0o700, parents=True, exist_ok=True)
    status = path.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError("another user owns the folder, or can write to it")
    return path


def problem() -> str | None:
    """Return why new code cannot be stored, if it cannot."""
    try:
        tempfile.TemporaryFile(dir=_private_folder()).close()
    except OSError as error:
        return error.strerror or str(error)
    return None


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """Return the code stored under `key`, if it is there and whole."""
    with contextlib.suppress(OSError):
        stored = (_private_folder() / f"{key}.o").read_bytes()
        code = stored[:-_CHECK_BYTES]
        if stored[-_CHECK_BYTES:] == _checksum(key, code):
            return code
    return None


def write(key: str, code: bytes) -> None:
    """Store code under `key`. Readers see all of it or none."""
    with contextlib.suppress(OSError):
        path = _private_folder()
        _trim_once(path)
        with tempfile.NamedTemporaryFile(suffix=".o", dir=path, delete=False) as file:
            file.write(code + _checksum(key, code))
        os.replace(file.name, path / f"{key}.o")


def trim(path: pathlib.Path, most_bytes: int = _MOST_BYTES) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    entries = {entry: entry.stat() for entry in path.glob("*.o")}
    for entry in sorted(entries, key=lambda entry: -entries[entry].st_atime):
        most_bytes -= entries[entry].st_size
        if most_bytes < 0:
            entry.unlink(missing_ok=True)


@functools.cache
def _trim_once(path: pathlib.Path) -> None:
    with contextlib.suppress(OSError):  # another process may be trimming too
        trim(path)
