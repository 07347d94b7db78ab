"""Compiled code on disk. The cache is optional: any failure only means compiling again."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pathlib
from collections.abc import Iterator
from typing import IO

_CHECK_BYTES = hashlib.sha256().digest_size
_MIN_LARGE = 1 << 20  # bytes
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_ROOT = 0  # the user
_LIMIT_VARIABLE = "PIRAGUA_CACHE_MB"


def root() -> pathlib.Path | None:
    """Return the cache's folder, or None if it is turned off or the user has no home."""
    chosen = os.environ.get("PIRAGUA_CACHE_DIR")
    with contextlib.suppress(RuntimeError):  # there is no home for `~` to stand for
        if chosen is not None:
            return pathlib.Path(chosen).expanduser() if chosen else None
        import platformdirs

        # Its old versions do not raise, but give a path that starts with `~`.
        if (path := platformdirs.user_cache_path("piragua", appauthor=False)).is_absolute():
            return path
    return None


def limit() -> int:
    """Return how many bytes the cache may hold."""
    text = os.environ.get(_LIMIT_VARIABLE) or "4096"
    if not text.isdecimal():
        raise ValueError(f"{_LIMIT_VARIABLE} must be a whole number, not {text!r}")
    return int(text) << 20


class Shelf:
    """The entries of one kind, in a folder of their own. Those used longest ago make room."""

    def __init__(self, name: str, suffix: str, share: float) -> None:
        self._name, self._suffix, self._share = name, suffix, share
        self._room: dict[pathlib.Path, int] = {}  # what may be added before a folder is trimmed

    @property
    def max_bytes(self) -> int:
        """Its share of the cache's limit."""
        return int(limit() * self._share)

    def folder(self) -> pathlib.Path | None:
        """Return its folder, which may not exist yet."""
        path = root()
        return path and path / self._name

    def _trusted_folder(self) -> pathlib.Path:
        """Return the folder, unless another user than root could have put code in it."""
        path = self.folder()
        if path is None:
            raise FileNotFoundError("PIRAGUA_CACHE_DIR names no folder")
        if not path.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir(_shelf_mode(path.parent), exist_ok=True)
        if hasattr(os, "geteuid"):
            status = path.stat()
            if status.st_uid not in (os.geteuid(), _ROOT) or status.st_mode & 0o022:
                raise PermissionError("another user owns the folder, or can write to it")
        return path

    def is_usable(self) -> bool:
        """Tell whether entries may be read from it."""
        try:
            os.scandir(self._trusted_folder()).close()
        except OSError:
            return False
        return True

    def problem(self) -> str | None:
        """Return why new entries cannot be stored, if they cannot."""
        import tempfile

        try:
            tempfile.TemporaryFile(dir=self._trusted_folder()).close()
        except OSError as error:
            return error.strerror or str(error)
        return None

    def path(self, key: str) -> pathlib.Path:
        """Return the file of an entry. It raises OSError if the folder must not be used."""
        return self._trusted_folder() / f"{key}{self._suffix}"

    @contextlib.contextmanager
    def writing(self, key: str, size: int, replaces: bool = True) -> Iterator[IO[bytes]]:
        """Give a stream for about `size` bytes. Readers see all of it or none.

        Unless it `replaces`, an entry that another process has stored meanwhile stays.
        """
        path = self.path(key)
        self._make_room(path.parent, size)
        # A draft is named as an entry is, so one that a killed process leaves is trimmed too.
        draft = path.with_stem(f"draft-{os.urandom(8).hex()}")
        mode = path.parent.stat().st_mode & 0o644
        try:
            with open(draft, "xb", opener=functools.partial(os.open, mode=mode)) as stream:
                yield stream
            if replaces or not _claim(path, draft):
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _make_room(self, folder: pathlib.Path, size: int) -> None:
        max_bytes = self.max_bytes
        if size > max_bytes:
            raise OSError(f"{size} bytes are more than the cache may hold")
        if size > _MIN_LARGE and 2 * size > _free_bytes(folder):
            raise OSError("the disk is nearly full")
        if size <= self._room.get(folder, -1):
            self._room[folder] -= size
            return
        # Listing the folder for each small entry would cost more than compiling it.
        spare = min(max_bytes // 64, max_bytes - size)
        self.trim(max_bytes - size - spare)
        self._room = {folder: spare}

    def read(self, key: str) -> bytes | None:
        """Return what `write` stored under `key`, if it is there and whole."""
        with contextlib.suppress(OSError):
            stored = self.path(key).read_bytes()
            data = stored[:-_CHECK_BYTES]
            if stored[-_CHECK_BYTES:] == _checksum(key, data):
                return data
        return None

    def write(self, key: str, data: bytes) -> None:
        """Store a small entry."""
        with contextlib.suppress(OSError), self.writing(key, len(data) + _CHECK_BYTES) as stream:
            stream.write(data + _checksum(key, data))

    def entries(self) -> dict[pathlib.Path, os.stat_result]:
        """Return its files."""
        found, folder = {}, self.folder()
        for entry in folder.glob(f"*{self._suffix}") if folder else ():
            with contextlib.suppress(OSError):  # another process may be trimming
                found[entry] = entry.stat()
        return found

    def trim(self, max_bytes: int) -> None:
        """Remove the entries that were used longest ago, until the rest fit."""
        entries = self.entries()
        for entry in sorted(entries, key=lambda entry: -entries[entry].st_atime):
            max_bytes -= entries[entry].st_size
            if max_bytes < 0:
                entry.unlink(missing_ok=True)


KERNELS = Shelf("kernels", ".o", 1 / 16)
MODELS = Shelf("models", ".model", 15 / 16 - 1 / 256)
INDEX = Shelf("models", ".index", 1 / 256)  # the weights that each program wants


def _shelf_mode(parent: pathlib.Path) -> int:
    """Entries hold weights, and so are private. But root fills a chosen folder for its readers."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == _ROOT
    if is_root and "PIRAGUA_CACHE_DIR" in os.environ:
        return 0o700 | parent.stat().st_mode & 0o055
    return 0o700


def _claim(path: pathlib.Path, draft: pathlib.Path) -> bool:
    """Give a draft the name `path` unless a file has it. Tell whether one has it now."""
    with contextlib.suppress(OSError):  # also where the file system has no links
        os.link(draft, path)
    return path.exists()


def _free_bytes(folder: pathlib.Path) -> int:
    import shutil

    return shutil.disk_usage(folder).free


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def key_of(*parts: object) -> str:
    """Return the key of plain data."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def source_digest(layer: str) -> str:
    """Return a digest of the source of one of the package's layers."""
    digest, count = hashlib.sha256(), 0
    for folder, subfolders, names in os.walk(os.path.join(_PACKAGE, layer)):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(name.encode() + file.read())
            count += 1
    # A program that was bundled without its sources cannot tell whose code the cache holds.
    return digest.hexdigest() if count else os.urandom(16).hex()
