"""Checked downloads, and archives that stay in their folder."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import os
import sys
import tempfile
import urllib.parse
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

from piragua._src.formats.files import move_each, replacing

# Only this module's filter keeps an archive in its folder; Pooch uses none before Python 3.12.
if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:
    from backports import tarfile

__all__ = ["get_path_from_url", "get_weights_path_from_url", "is_url"]

_ATTEMPTS = 3
_PATIENCE = 60  # seconds without a byte
_CHUNK = 1 << 20
LARGEST_MEMBER = 1 << 30  # bytes; the largest published one has 148 MiB
_DAMAGE = (ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error)

File: TypeAlias = "str | os.PathLike[str] | None"


def cache_folder(*parts: str) -> Path:
    """Return a folder in Paddle's cache, so that what Paddle fetched is not fetched again."""
    return Path.home().joinpath(".cache", "paddle", *parts)


def is_url(path: str) -> bool:
    """Tell whether `path` is an HTTP or HTTPS address."""
    return path.startswith(("http://", "https://"))


def one_for_each_host(trainer_endpoints: Iterable[str]) -> set[str]:
    """Return the first `host:port` of each host: the processes that are to download."""
    ordered = sorted(trainer_endpoints, reverse=True)
    return set({endpoint.partition(":")[0]: endpoint for endpoint in ordered}.values())


def md5file(fname: str | os.PathLike[str]) -> str:
    """Return the MD5 sum of a file."""
    digest = hashlib.md5(usedforsecurity=False)
    with open(fname, "rb") as stream:
        while chunk := stream.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


class _ProgressBar:
    """What Pooch tells of a download, shown if there is a terminal. Pooch sets `total`."""

    def __init__(self, label: str) -> None:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        console = Console(stderr=True)
        self.display = Progress(console=console, disable=not console.is_terminal)
        self.total, self._task = 0, self.display.add_task(escape(label), total=None)

    def update(self, count: int) -> None:
        self.display.update(self._task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self.display.update(self._task, completed=0)

    def close(self) -> None:
        self.display.refresh()


def _fetch(url: str, path: Path, md5sum: str | None) -> None:
    import pooch

    def move_if_sound(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
        if md5sum is not None and (found := md5file(drafts[0])) != md5sum.lower():
            raise OSError(f"its MD5 sum is {found}, not {md5sum}")
        move_each(drafts, targets)

    bar = _ProgressBar(path.name)
    as_stored = {"Accept-Encoding": "identity"}
    download = pooch.HTTPDownloader(bar, _CHUNK, timeout=_PATIENCE, headers=as_stored)
    with bar.display, replacing(path, move=move_if_sound) as (draft,):
        download(url, draft, None)


def _origin(path: Path) -> Path:
    return path.with_name(f".{path.name}.origin")


def _tag(url: str, path: Path) -> str:
    """Return what a note of origin says. It has no address in it, as that may hold a token."""
    return f"{path.stat().st_mtime_ns} {hashlib.sha256(url.encode()).hexdigest()}"


def _may_be_from(path: Path, url: str) -> bool:
    """Many addresses end in one name. A file that was put there by hand stands for any of them."""
    if not _origin(path).is_file():
        return True
    noted, wanted = _origin(path).read_text(), _tag(url, path)
    return noted == wanted or noted.partition(" ")[0] != wanted.partition(" ")[0]


def fetched(
    url: str, folder: Path, md5sum: str | None, reuse: bool = True, name: str | None = None
) -> Path:
    """Return the file of `url` in `folder`. Download it unless a sound copy is there."""
    name = name or PurePosixPath(urllib.parse.urlsplit(url).path).name
    if not is_url(url) or name in ("", ".."):
        raise AssertionError(f"{url!r} is not the HTTP or HTTPS address of a file")
    path = folder / name
    if reuse and path.is_file():
        is_sound = _may_be_from(path, url) if md5sum is None else md5file(path) == md5sum.lower()
        if is_sound:
            return path
    for _ in range(_ATTEMPTS):
        try:
            _fetch(url, path, md5sum)
        except OSError as error:  # which those of Requests are too
            cause = str(error)
        else:
            if md5sum is None:
                _origin(path).write_text(_tag(url, path))
            return path
    raise RuntimeError(f"cannot download {url} to {path}: {cause}")


def dataset_file(
    option: str, given: File, download: bool, url: str, md5sum: str, folder: str
) -> Path:
    """Return the file that was given as `option`, or else the published one, from the cache."""
    if given:
        return Path(given).expanduser()
    if not download:
        raise AssertionError(f"{option} must be given, since download is False")
    return fetched(url, cache_folder("dataset", folder), md5sum)


@contextlib.contextmanager
def loading(path: Path) -> Iterator[None]:
    """Tell whatever a damaged file causes in the block as a fault of that file."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"cannot load {path}: {str(error).splitlines()[0]}") from None


def members_of(
    path: Path, is_wanted: Callable[[PurePosixPath], bool]
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Yield the names and contents of some plain files of a tar archive, in one pass."""
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if member.isfile() and is_wanted(name) and (stream := archive.extractfile(member)):
                if member.size > LARGEST_MEMBER or member.issparse():
                    raise ValueError(f"{name} is sparse, or has more than {LARGEST_MEMBER} bytes")
                yield name, stream.read()


def _is_tar(path: Path) -> bool:
    """Any file that starts with 512 zeros passes for an archive, but has no members."""
    if not tarfile.is_tarfile(path):
        return False
    with tarfile.open(path) as tar:
        return any(True for _ in tar)


def unpack(archive: str | os.PathLike[str]) -> str:
    """Extract a tar or zip file beside itself. Return its one top entry, or else a new folder.

    Nothing lands there unless the whole archive can be read. Links and devices are left out.
    """
    path = Path(archive)
    with tempfile.TemporaryDirectory(dir=path.parent) as draft:
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                plain = [member for member in tar if member.isfile() or member.isdir()]
                try:
                    tar.extractall(draft, plain, filter="data")
                except tarfile.FilterError as error:
                    raise ValueError(f"cannot extract {path}: {error}") from None
        else:
            with zipfile.ZipFile(path) as zipped:
                zipped.extractall(draft)
        tops = os.listdir(draft)
        base = path.parent if len(tops) == 1 else path.with_suffix("")
        for entry in sorted(Path(draft).rglob("*")):
            target = base / entry.relative_to(draft)
            (target if entry.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            if entry.is_file():
                entry.replace(target)
    return str(base / tops[0] if len(tops) == 1 else base)


def get_path_from_url(
    url: str,
    root_dir: str | os.PathLike[str],
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """Download `url` into `root_dir`, and return the file, or what it unpacks to."""
    if method != "get":
        raise AssertionError(f'method must be "get", not {method!r}')
    path = fetched(url, Path(root_dir), md5sum, check_exist)
    is_packed = decompress and (_is_tar(path) or zipfile.is_zipfile(path))
    return unpack(path) if is_packed else str(path)


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """Download `url` into the cache of weights, and return its path there."""
    return get_path_from_url(url, cache_folder("hapi", "weights"), md5sum)
