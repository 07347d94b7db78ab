"""The weights of an ONNX model, read from where they lie. This needs no `onnx` package."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import weakref
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np

from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.dispatch.attributes import as_ints
from piragua._src.formats import mapping
from piragua._src.formats.files import Source, label_of, opened
from piragua._src.formats.weights import (
    CAN_STAY_OPEN,
    CHANGED,
    Extent,
    Record,
    Wanted,
    Weights,
    digest_of,
    reader_of,
)

_MAX_OPEN = 32  # a model may have a file for each weight, and a process only so many descriptors


class Initializers(Weights):
    """Weights that lie in the model's own file, or in files of external data beside it."""

    def __init__(self, model: Source, wanted: Mapping[str, Wanted]) -> None:
        self._source, self._wanted, self._records = model, wanted, {}
        self._extents = {name: x.extent for name, x in wanted.items() if x.extent is not None}
        self._files: dict[str | None, Source] = {}
        self._streams: dict[Source, BinaryIO] = {}
        for extent in self._extents.values():
            if extent.content is None and extent.file not in self._files:
                own = model if isinstance(model, bytes) else Path(model).absolute()
                self._files[extent.file] = own if extent.file is None else _beside(own, extent.file)
        if CAN_STAY_OPEN and len(self._files) <= _MAX_OPEN:
            for source in set(self._files.values()):
                self._streams[source] = stream = opened(source)
                weakref.finalize(self, stream.close)

    def digest(self) -> bytes:
        """Return a digest of the external data. The model's file has its own."""
        whole = hashlib.sha256()
        for file in sorted(filter(None, self._files)):
            with self._file(file) as stream:
                whole.update(digest_of(stream))
        return whole.digest()

    def program_text(self) -> bytes:
        """Return the content of the model's own file, which must hold some of the weights."""
        with self._file(None) as stream:
            return stream.read()

    def _each(self) -> Iterator[tuple[str, Tensor]]:
        for name in self._wanted:
            yield name, wrap(self._read_one(name))

    def _read_one(self, name: str) -> Array:
        extent, meta = self._extents[name], self._wanted[name].meta
        try:
            data = self._bytes_of(extent)
            checksum = zlib.crc32(data.data)
            record = Record(extent.start, meta, 0, checksum)
            if extent.checksum not in (None, checksum):
                raise ValueError(CHANGED)
            if self._records.setdefault(name, record) != record:
                raise ValueError(CHANGED)
        except ValueError as error:
            source = self._files.get(extent.file, self._source)
            raise ValueError(f"cannot load {label_of(source)}: {error}") from None
        return mapping.typed(data, meta.dtype.numpy).reshape(as_ints(meta.shape))

    def _bytes_of(self, extent: Extent) -> Array:
        if extent.content is not None:
            return np.frombuffer(extent.content, np.uint8).copy()
        with self._file(extent.file) as stream:
            if (lacking := extent.start + extent.length - stream.seek(0, os.SEEK_END)) > 0:
                raise ValueError(f"it is cut short: it lacks {lacking} bytes")
            data = np.empty(extent.length, np.uint8)
            stream.seek(extent.start)
            if stream.readinto(data) != extent.length:  # type: ignore[attr-defined]
                raise ValueError(CHANGED)
        return data

    @contextlib.contextmanager
    def _file(self, file: str | None) -> Iterator[BinaryIO]:
        source = self._files[file]
        if source in self._streams:
            stream = reader_of(self._streams[source])
        else:  # a link may have been put in its place since
            stream = opened(source if file is None else _checked(Path(label_of(source))))
        with stream:
            yield stream


def _beside(model: Source, name: str) -> Path:
    """Return the file of external data that `name` stands for, with no link left in its path."""
    if isinstance(model, bytes):
        raise ValueError("a model with external data must be loaded from its file, not a buffer")
    parts = PureWindowsPath(name)  # which knows both separators
    if not (parts.anchor or ".." in parts.parts or "\0" in name):
        found = Path(os.path.realpath(Path(model).parent / name))
        # In a hub's cache, the model and its data are both links into one other folder.
        folders = Path(model).parent.resolve(), Path(model).resolve().parent
        if found.is_relative_to(folders[0]) or found.parent == folders[1]:
            if not os.path.lexists(found):
                raise FileNotFoundError(f"{label_of(model)} needs its external data {name!r:.200}")
            return _checked(found)
    outside = f"its external data {name!r:.200} is outside the model's folder"
    raise ValueError(f"cannot load {label_of(model)}: {outside}")


def _checked(file: Path) -> Path:
    if not stat.S_ISREG(file.lstat().st_mode) or file.resolve() != file:
        raise ValueError(f"the external data {file} is not a plain file")
    return file
