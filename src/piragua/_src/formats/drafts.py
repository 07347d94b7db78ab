"""The hidden files that saves are written to, and the clearing away of those that were abandoned.

A writer holds a lock on its draft, which the system drops when the process dies. Locks may not
reach from one machine to another, so a draft's name tells where it is being written.
"""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

if sys.platform != "win32":
    import fcntl

_NAME = re.compile(r"\.piragua-([0-9a-f]{8})-[0-9a-f]{16}\.tmp")
_IDLE_SECONDS = 24 * 3600  # after which a draft is dead though no lock can prove it
_ENTRIES_PER_SAVE = 1000  # listing these takes about as long as a small save
_ACCESS_LIST = "system.posix_acl_access"

_saves_to_skip: dict[Path, int] = {}  # for large folders, lest filling one take quadratic time


class Draft(NamedTuple):
    """A file that is being written, and is to take another's place."""

    path: Path
    stream: BinaryIO

    def finish(self) -> None:
        """Put the data on the disk, and make the file ready to be renamed."""
        self.stream.flush()
        os.fsync(self.stream.fileno())
        if sys.platform == "win32":
            self.stream.close()


@functools.cache
def _machine() -> str:
    """Return a tag for the running system. Containers share it, as they share its locks."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        name = platform.node().encode()
    return f"{zlib.crc32(name):08x}"


@contextlib.contextmanager
def drafting(target: Path) -> Iterator[Draft]:
    """Give a draft with the permissions of `target`. It is removed unless the block renames it."""
    try:
        earlier = target.stat()
    except FileNotFoundError:
        earlier = None
    opener = functools.partial(os.open, mode=0o600 if earlier else 0o666)
    while True:
        path = target.with_name(f".piragua-{_machine()}-{os.urandom(8).hex()}.tmp")
        try:
            with open(path, "xb", opener=opener) as stream:
                _claim(stream)
                if not path.exists():  # it was cleared away in the moment before the lock
                    continue
                if earlier:
                    _copy_permissions(target, earlier, stream.fileno())
                yield Draft(path, stream)
                return
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def _claim(stream: BinaryIO) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(stream, fcntl.LOCK_EX)


def _copy_permissions(target: Path, status: os.stat_result, draft: int) -> None:
    if sys.platform == "win32":
        return
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):  # only root gives files away, or to any group
            os.fchown(draft, owner, group)
    mode = stat.S_IMODE(status.st_mode)
    if os.fstat(draft).st_gid != status.st_gid:  # another group gets no more than everyone has
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    elif sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.removexattr(draft, _ACCESS_LIST)  # the folder's default
        with contextlib.suppress(OSError):
            os.setxattr(draft, _ACCESS_LIST, os.getxattr(target, _ACCESS_LIST))
    with contextlib.suppress(OSError):  # FAT and many mounted stores have no modes
        os.fchmod(draft, mode)


def clear_dead_drafts(folder: Path) -> None:
    """Remove the drafts in `folder` whose writers have died."""
    if (skips := _saves_to_skip.pop(folder, 0)) > 0:
        _saves_to_skip[folder] = skips - 1
        return
    with contextlib.suppress(OSError):  # a folder may take files, yet not show them
        names = os.listdir(folder)
        if len(names) >= _ENTRIES_PER_SAVE:
            _saves_to_skip[folder] = len(names) // _ENTRIES_PER_SAVE
        for match in filter(None, map(_NAME.fullmatch, names)):
            with contextlib.suppress(OSError):  # it is locked, gone, or another user's
                _remove_if_dead(folder / match[0], is_local=match[1] == _machine())


def _remove_if_dead(path: Path, is_local: bool) -> None:
    status = path.lstat()
    is_idle = time.time() - status.st_mtime > _IDLE_SECONDS
    if sys.platform == "win32":
        if is_idle:
            path.unlink()  # which Windows refuses while the file is open
    elif stat.S_ISREG(status.st_mode) and (is_local or is_idle):
        with path.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
