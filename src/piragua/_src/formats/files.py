"""Opening files so that errors name them, and replacing them so that nothing is lost."""

from __future__ import annotations

import contextlib
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from piragua._src.formats.drafts import clear_dead_drafts, drafting

if sys.platform != "win32":
    import fcntl

Source: TypeAlias = "str | os.PathLike[str] | bytes"  # a path, or the content itself

_MAX_READ = 1 << 30  # bytes; macOS refuses 2 GiB at once

# What people get in place of a model, by how it begins.
_IMPOSTORS = {
    rb"\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "it is a web page; the download failed",
    rb"(?s)PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar[\0 ]": "it is an archive; extract it first",
}


def label_of(source: Source) -> str:
    """Return what to call `source` in a message."""
    return "the buffer" if isinstance(source, bytes) else os.fspath(source)


def opened(source: Source) -> BinaryIO:
    """Return a stream over `source` that can be rewound. A pipe is read to its end for that."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return io.BytesIO(Path(source).read_bytes()) if Path(source).is_fifo() else open(source, "rb")


class PrivateView(io.RawIOBase):
    """Reads an open file at a position of its own.

    Threads and forked processes share the position that the system keeps for it.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def fileno(self) -> int:
        """Return the file's descriptor."""
        return self._file.fileno()

    def readable(self) -> bool:
        """Return True."""
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move, and return the new position."""
        if whence == os.SEEK_END:
            offset += os.fstat(self.fileno()).st_size
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` as far as the file goes, and return the number of bytes."""
        rest, start = memoryview(buffer), self._position
        while rest and (count := os.preadv(self.fileno(), [rest[:_MAX_READ]], self._position)):
            self._position += count
            rest = rest[count:]
        return self._position - start


@contextlib.contextmanager
def blamed_on(source: Source, stream: BinaryIO) -> Iterator[None]:
    """Rewind the stream of `source`. A ValueError in the block is told as a fault of that file."""
    stream.seek(0)
    head = stream.read(512)
    stream.seek(0)
    try:
        yield
    except ValueError as error:
        known = (cause for pattern, cause in _IMPOSTORS.items() if re.match(pattern, head))
        raise ValueError(f"cannot load {label_of(source)}: {next(known, error)}") from None


@contextlib.contextmanager
def reading(source: Source) -> Iterator[BinaryIO]:
    """Open `source`. A ValueError in the block is told as a fault of that file."""
    with opened(source) as stream, blamed_on(source, stream):
        yield stream


@contextlib.contextmanager
def folder_locked(file: Path, exclusive: bool) -> Iterator[None]:
    """Take turns with others that lock the folder of `file`. A killed process lets go by itself."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # some network file systems have no such locks
                folder = os.open(file.resolve().parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a forked child may hold it too
        yield


def move_each(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    """Give each draft the name of its target."""
    for draft, target in zip(drafts, targets, strict=True):
        draft.replace(target)


def _can_be_replaced(path: Path) -> bool:
    """A pipe or a device cannot, nor can a file that is reached only through a descriptor."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return True
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(f"cannot save to {path}: it is a folder")
    if not os.access(path, os.W_OK):
        raise PermissionError(f"cannot save to {path}: it is read-only")
    return stat.S_ISREG(status.st_mode) and (status.st_nlink > 0 or path.resolve().exists())


@contextlib.contextmanager
def replacing(
    *paths: Path, move: Callable[[Sequence[Path], Sequence[Path]], None] = move_each
) -> Iterator[list[BinaryIO]]:
    """Give a stream for each path. When all are written in full, `move` puts them in place.

    Pipes and devices are written to directly, and `move` is not told of them.
    """
    targets = {path: path.resolve() for path in paths if _can_be_replaced(path)}  # links stay
    for folder in {target.parent for target in targets.values()}:
        folder.mkdir(parents=True, exist_ok=True)
        clear_dead_drafts(folder)
    with contextlib.ExitStack() as stack:
        drafts = {path: stack.enter_context(drafting(target)) for path, target in targets.items()}
        yield [
            drafts[path].stream if path in drafts else stack.enter_context(path.open("wb"))
            for path in paths
        ]
        for draft in drafts.values():
            draft.finish()
        move([draft.path for draft in drafts.values()], list(targets.values()))


def set_aside(path: Path) -> None:
    """Add `.old` to the name of a file, if there is one, that a save has put out of date."""
    with contextlib.suppress(FileNotFoundError):
        path.replace(f"{path}.old")


def current_program(path: Path) -> Path:
    """Return the file that holds the program at `path`, which an interrupted save may change."""
    pending, weights = pending_name(path), path.with_suffix(".pdiparams")
    if not (pending.exists() and weights.exists()) or pending_name(weights).exists():
        return path
    # Weights that are newer than it come from a later save by other software.
    return pending if pending.stat().st_mtime_ns >= weights.stat().st_mtime_ns else path


def pending_name(path: Path) -> Path:
    """Return what a file is called between being written in full and being moved into place."""
    path = path.resolve()
    return path.with_name(f".{path.name}.pending")
