"""Opening files so that errors name them, and replacing them so that nothing is lost."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

if sys.platform != "win32":
    import fcntl

Source: TypeAlias = "str | os.PathLike[str] | bytes"  # a path, or the content itself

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
    """Return a stream over `source`."""
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")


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


def _move_each(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    for draft, target in zip(drafts, targets, strict=True):
        draft.replace(target)


@contextlib.contextmanager
def replacing(
    *paths: Path, move: Callable[[Sequence[Path], Sequence[Path]], None] = _move_each
) -> Iterator[list[BinaryIO]]:
    """Give a stream for each path. When all are written in full, `move` puts them in place."""
    targets = [path.resolve() for path in paths]  # a link stays a link
    drafts = [target.with_name(f".{os.urandom(8).hex()}.tmp") for target in targets]
    try:
        with contextlib.ExitStack() as stack:
            for target in targets:
                target.parent.mkdir(parents=True, exist_ok=True)
            streams: list[BinaryIO] = [stack.enter_context(draft.open("xb")) for draft in drafts]
            yield streams
            for stream in streams:
                stream.flush()
                os.fsync(stream.fileno())
        for draft, target in zip(drafts, targets, strict=True):
            if target.is_dir():
                raise IsADirectoryError(f"cannot save to {target}: it is a folder")
            if target.exists():
                shutil.copymode(target, draft)
        move(drafts, targets)
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()
