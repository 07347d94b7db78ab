"""The weights of a saved model: reading them, and checking that they are the program's."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import weakref
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, wrap
from piragua._src.dispatch.attributes import as_ints
from piragua._src.formats.files import PrivateView, Source, blamed_on, label_of, opened
from piragua._src.formats.records import read_records, write_record

CHECKSUM_KEY = "weights_crc32"
_CAN_STAY_OPEN = hasattr(os, "preadv")


class Wanted(NamedTuple):
    """What a program says about one of its weights."""

    meta: Meta
    is_trainable: bool


class Weights:
    """A file, a buffer, or a folder with a file for each weight. It can be read more than once.

    A file stays open, so that it may be deleted or replaced in the meantime. On Windows that would
    forbid both, so there it is opened for each reading. Threads and forked processes may read it
    at the same time.
    """

    def __init__(
        self, source: Source, wanted: Mapping[str, Wanted], checksum: int | None = None
    ) -> None:
        self._source, self._wanted, self._checksum = source, wanted, checksum
        self._stamps: dict[str, tuple[int, int]] = {}
        self._stream = None
        self._is_folder = not isinstance(source, bytes) and Path(source).is_dir()
        if isinstance(source, bytes) or (_CAN_STAY_OPEN and not self._is_folder):
            self._stream = opened(source)
            weakref.finalize(self, self._stream.close)
        else:
            self._source = Path(source).absolute()

    def read(self) -> dict[str, Tensor]:
        """Return new tensors, by name."""
        weights = self._read_all()
        if self._checksum is not None and self._checksum != checksum_of(weights):
            raise ValueError(
                f"cannot load {label_of(self._source)}: these weights are damaged or another "
                f'model\'s. To use them anyway, remove "{CHECKSUM_KEY}" from the program file'
            )
        return weights

    def _read_all(self) -> dict[str, Tensor]:
        names = sorted(self._wanted)
        if self._stream is not None:
            with _reader_of(self._stream) as stream:
                return self._read(stream, self._source, names)
        if not self._is_folder:
            with opened(self._source) as stream:
                return self._read(stream, self._source, names)
        weights: dict[str, Tensor] = {}
        for name in names:
            if Path(name).anchor or ".." in Path(name).parts:
                raise ValueError(f"the weight {name!r} names a file outside the model's folder")
            with opened(path := Path(label_of(self._source), name)) as stream:
                weights |= self._read(stream, path, [name])
        return weights

    def _read(self, stream: BinaryIO, source: Source, names: list[str]) -> dict[str, Tensor]:
        weights = {}
        with blamed_on(source, stream):
            self._check_unchanged(stream, label_of(source))
            for name, tensor in itertools.zip_longest(names, read_records(stream)):
                if name is None or tensor is None:
                    more = "more" if name is None else "fewer"
                    raise ValueError(f"it holds {more} tensors than the program's {len(names)}")
                declared, is_trainable = self._wanted[name]
                _check_fits(name, tensor.meta, declared)
                tensor._name = name
                tensor.stop_gradient = not (is_trainable and tensor.dtype.kind in "fc")
                weights[name] = tensor
            self._check_unchanged(stream, label_of(source))
        return weights

    def _check_unchanged(self, stream: BinaryIO, label: str) -> None:
        with contextlib.suppress(OSError):  # a buffer has no status, and cannot change
            status = os.fstat(stream.fileno())
            stamp = status.st_size, status.st_mtime_ns
            if self._stamps.setdefault(label, stamp) != stamp:
                raise ValueError("it has changed since the model was loaded")


def _reader_of(shared: BinaryIO) -> BinaryIO:
    """Return a stream over the same data, whose position no other reader moves."""
    if isinstance(shared, io.BytesIO):
        return io.BytesIO(shared.getvalue())  # which copies nothing
    return io.BufferedReader(PrivateView(shared))


def checksum_of(weights: Mapping[str, Tensor]) -> int:
    """Return the CRC-32 of the elements of all weights, in the order of their names."""
    checksum = 0
    for name in sorted(weights):
        checksum = zlib.crc32(
            np.ravel(gpu.to_host(weights[name]._array)).view(np.uint8).data, checksum
        )
    return checksum


def stand_ins(wanted: Mapping[str, Wanted]) -> dict[str, Tensor]:
    """Return read-only zeros in place of weights that will be given later."""
    weights = {}
    for name, (meta, is_trainable) in wanted.items():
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
