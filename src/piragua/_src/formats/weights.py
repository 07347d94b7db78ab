"""The weights of a saved model: reading them, and checking that they are the program's."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import itertools
import math
import os
import weakref
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.dispatch.attributes import as_ints
from piragua._src.formats.files import PrivateView, Source, blamed_on, label_of, opened
from piragua._src.formats.records import RecordReader, read_records, write_record
from piragua._src.kernels.constants import Constant, MemoryLayout, StoredWeight
from piragua._src.kernels.store import WeightStore

CHECKSUM_KEY = "weights_crc32"
_CHUNK_BYTES = 1 << 18
CAN_STAY_OPEN = hasattr(os, "preadv")
CHANGED = "it has changed since the model was loaded"


class Extent(NamedTuple):
    """Where the bytes of a weight are, in a format whose program says so."""

    file: str | None  # as the program names it, or None for the program's own
    start: int
    length: int
    checksum: int | None = None
    content: bytes | None = None  # if no file has the bytes as they are

    @property
    def is_in_program(self) -> bool:
        """Whether the bytes are read from the program's own file."""
        return self.file is None and self.content is None


class Wanted(NamedTuple):
    """What a program says about one of its weights."""

    meta: Meta
    is_trainable: bool
    extent: Extent | None = None


class Record(NamedTuple):
    """What the first reading found of a weight."""

    start: int  # in its file
    meta: Meta
    checksum_before: int  # of all the weights before it
    checksum: int  # of those and itself


class Weights:
    """A file, a buffer, or a folder with a file for each weight. It can be read more than once.

    A file stays open, so that it may be deleted or replaced in the meantime. On Windows that would
    forbid both, so there it is opened for each reading. Threads and forked processes may read it
    at the same time. A later reading gives the same weights as the first, or fails.
    """

    def __init__(
        self, source: Source, wanted: Mapping[str, Wanted], checksum: int | None = None
    ) -> None:
        self._source, self._wanted, self._checksum = source, wanted, checksum
        self._records: dict[str, Record] = {}
        self._stream = None
        self._is_folder = not isinstance(source, bytes) and Path(source).is_dir()
        if isinstance(source, bytes) or (CAN_STAY_OPEN and not self._is_folder):
            self._stream = opened(source)
            weakref.finalize(self, self._stream.close)
        else:
            self._source = Path(source).absolute()

    def read(self) -> dict[str, Tensor]:
        """Return new tensors, by name."""
        return {name: self._labelled(name, tensor) for name, tensor in self._each()}

    def shared(self, store: WeightStore) -> dict[str, Tensor]:
        """Return tensors by name, for a Program that keeps its weights in `store`.

        An empty store gets all of them now, so that it no longer needs the file. Otherwise a weight
        is only read if something must be made of it that the store lacks.
        """
        constants = {}
        if not store.nbytes:
            constants = {name: Constant.of(x._array, store, _key(name)) for name, x in self._each()}
        elif not self._records:
            for _ in self._each():  # which checks the weights, and finds their places
                pass
        tensors = {}
        for name, record in self._records.items():
            meta = record.meta
            constant = constants.get(name) or store.constants.get(_key(name))
            if constant is None:
                layout = MemoryLayout(as_ints(meta.shape), meta.dtype.numpy, (*range(meta.rank),))
                read = functools.partial(self._read_one, name)
                constant = Constant(store, _key(name), layout, read)
            tensors[name] = self._labelled(name, StoredWeight(constant, meta))
        filters = (x.meta for x in tensors.values() if x.meta.shape[2:] in ((3, 3), (5, 5)))
        store.filter_bytes = sum(4 * math.prod(as_ints(meta.shape)) for meta in filters)
        return tensors

    def digest(self) -> bytes:
        """Return a digest of the content, which is not parsed for that."""
        whole = hashlib.sha256()
        for name in sorted(self._wanted) if self._is_folder else [""]:
            with self._opened(name) as stream:
                whole.update(digest_of(stream))
        return whole.digest()

    def _labelled(self, name: str, tensor: Tensor) -> Tensor:
        tensor._name = name
        tensor.stop_gradient = not (self._wanted[name].is_trainable and tensor.dtype.kind in "fc")
        return tensor

    def _each(self) -> Iterator[tuple[str, Tensor]]:
        """Read and check the weights one at a time, in the order of their names."""
        names, checksum, records = sorted(self._wanted), 0, {}
        for group in [[name] for name in names] if self._is_folder else [names]:
            with self._opened(group[0] if group else "") as stream:
                start = 0
                for name, tensor in itertools.zip_longest(group, read_records(stream)):
                    if name is None or tensor is None:
                        more = "more" if name is None else "fewer"
                        raise ValueError(f"it holds {more} tensors than the program's {len(group)}")
                    _check_fits(name, tensor.meta, self._wanted[name].meta)
                    record = Record(start, tensor.meta, checksum, _continued(checksum, tensor))
                    if self._records.get(name, record) != record:
                        raise ValueError(CHANGED)
                    records[name], start, checksum = record, stream.tell(), record.checksum
                    yield name, tensor
        if self._checksum not in (None, checksum):
            raise ValueError(
                f"cannot load {label_of(self._source)}: these weights are damaged or another "
                f'model\'s. To use them anyway, remove "{CHECKSUM_KEY}" from the program file'
            )
        self._records = records

    def _read_one(self, name: str) -> Array:
        record = self._records[name]
        with self._opened(name) as stream:
            stream.seek(record.start)
            with contextlib.suppress(ValueError):  # there is no record at that place any more
                tensor = RecordReader(stream).record()
                checksum = _continued(record.checksum_before, tensor)
                if tensor.meta == record.meta and checksum == record.checksum:
                    return tensor._array
            raise ValueError(CHANGED)

    @contextlib.contextmanager
    def _opened(self, name: str) -> Iterator[BinaryIO]:
        """Open what holds a weight, at its start. A ValueError in the block is blamed on it."""
        source = self._source
        if self._is_folder:
            if Path(name).anchor or ".." in Path(name).parts:
                raise ValueError(f"the weight {name!r} names a file outside the model's folder")
            source = Path(label_of(source), name)
        stream = opened(source) if self._stream is None else reader_of(self._stream)
        with stream, blamed_on(source, stream):
            before = _stamp(stream)
            yield stream
            if _stamp(stream) != before:
                raise ValueError("it has changed while it was being read")


def digest_of(stream: BinaryIO) -> bytes:
    """Return the SHA-256 of the rest of a stream."""
    digest = hashlib.sha256()
    while chunk := stream.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.digest()


def _stamp(stream: BinaryIO) -> tuple[int, int] | None:
    """Return a file's size and time. A buffer has none, and cannot change."""
    try:
        status = os.fstat(stream.fileno())
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _key(name: str) -> str:
    return f"weight {name}"


def reader_of(shared: BinaryIO) -> BinaryIO:
    """Return a stream over the same data, whose position no other reader moves."""
    if isinstance(shared, io.BytesIO):
        return io.BytesIO(shared.getvalue())  # which copies nothing
    return io.BufferedReader(PrivateView(shared))


def checksum_of(weights: Mapping[str, Tensor]) -> int:
    """Return the CRC-32 of the elements of all weights, in the order of their names."""
    checksum = 0
    for name in sorted(weights):
        checksum = _continued(checksum, weights[name])
    return checksum


def _continued(checksum: int, weight: Tensor) -> int:
    return zlib.crc32(np.ravel(gpu.to_host(weight._array)).view(np.uint8).data, checksum)


def stand_ins(wanted: Mapping[str, Wanted]) -> dict[str, Tensor]:
    """Return read-only zeros in place of weights that will be given later."""
    weights = {}
    for name, (meta, is_trainable, _) in wanted.items():
        tensor = weights[name] = wrap(
            np.broadcast_to(np.zeros((), meta.dtype.numpy), as_ints(meta.shape))
        )
        tensor._name, tensor.stop_gradient = name, not is_trainable
    return weights


def _check_fits(name: str, given: Meta, declared: Meta) -> None:
    # Before 2.5 a scalar had the shape [1], and some files mix the two.
    shape, wanted = given.shape or (1,), declared.shape or (1,)
    pairs = zip(shape, wanted, strict=False)
    fits = len(shape) == len(wanted) and all(length in (found, -1) for found, length in pairs)
    if not fits or given.dtype is not declared.dtype:
        found, needed = (f"{meta.dtype.label} {list(meta.shape)}" for meta in (given, declared))
        raise ValueError(f"these are another model's weights: {name} is {found}, not {needed}")


def write_weights(stream: BinaryIO, weights: Mapping[str, Tensor]) -> None:
    """Write the content of a `.pdiparams` file."""
    for name in sorted(weights):
        write_record(stream, weights[name])
