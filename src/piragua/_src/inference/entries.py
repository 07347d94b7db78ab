"""A model's files, and the entries of the disk cache that spare reading and compiling them."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import pickle
import sys
from typing import BinaryIO, NamedTuple

import numpy as np

from piragua._src.codegen import cache, machine
from piragua._src.core.assumptions import Conditions
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS
from piragua._src.formats import loading
from piragua._src.formats.files import Source, opened
from piragua._src.formats.model import Model
from piragua._src.formats.onnx.initializers import Initializers
from piragua._src.formats.weights import digest_of
from piragua._src.kernels.store import WeightStore
from piragua._src.runtime import serialiser
from piragua._src.runtime.executable import Executable

_log = logging.getLogger("piragua.compile")


class CacheEntry(NamedTuple):
    """A model, compiled for one signature."""

    inputs: dict[str, Meta]  # as the file declares them
    outputs: list[tuple[str, Meta]]
    conditions: Conditions
    executable: Executable
    filter_bytes: int  # see `WeightStore`


def is_usable() -> bool:
    """Tell whether there is a cache, and no user's kernel that an entry would leave out."""
    kernels = (kernel for op in list(OPS.values()) for kernel in op.kernels)
    return not any(kernel.is_from_user for kernel in kernels) and cache.MODELS.is_usable()


@functools.cache
def _version() -> str:
    """Readers, ops and passes decide what a model becomes as much as the generators do."""
    return cache.key_of(machine.version(), cache.source_digest(""), np.__version__, sys.version)


class CachedModel:
    """A model that is known by its content, and is only parsed if it has to be compiled.

    It keeps the weights open and, until it is parsed, holds the program's text, so the files may go
    in the meantime. A text that has the weights in it is read again from their open file.
    """

    def __init__(self, program: Source, weights: Source | None) -> None:
        self._text, self._name, self._program_key = b"", "", ""
        self._is_parsed = False
        self._model = loading.load_model(program, weights, self._read_or_recall)
        self._weights_digest = self._model.weights and self._model.weights.digest()

    def _key_of(self, stream: BinaryIO) -> str:
        return cache.key_of(_version(), self._name, digest_of(stream))

    def _read_or_recall(self, source: Source, name: str) -> Model:
        """Return the Model or, if the cache knows which weights it wants, one with only those."""
        self._name = name
        with opened(source) as stream:
            self._program_key = self._key_of(stream)
            if (stored := cache.INDEX.read(self._program_key)) is not None:
                wanted, checksum = pickle.loads(stored)
                if not any(x.extent and x.extent.is_in_program for x in wanted.values()):
                    stream.seek(0)
                    self._text = stream.read()
                return Model(wanted=wanted, checksum=checksum)
        model, self._is_parsed = loading.read_program(source, name), True
        with opened(source) as stream:
            self._check_unchanged(stream)
        cache.INDEX.write(self._program_key, pickle.dumps((model.wanted, model.checksum)))
        return model

    def _check_unchanged(self, stream: BinaryIO) -> None:
        if self._key_of(stream) != self._program_key:
            raise ValueError(f"cannot load {self._name}: it has changed since it was first read")

    def parsed(self) -> Model:
        """Return the whole Model."""
        if not self._is_parsed:
            weights, text = self._model.weights, self._text
            if not text and isinstance(weights, Initializers):
                text = weights.program_text()
            self._check_unchanged(io.BytesIO(text))
            model = loading.read_program(text, self._name)
            model.weights = weights
            self._model, self._text, self._is_parsed = model, b"", True
        return self._model

    def is_unchanged(self) -> bool:
        """Tell whether the weights are still those that it is known by."""
        try:
            return not self._model.weights or self._model.weights.digest() == self._weights_digest
        except (OSError, ValueError):
            return False

    def key(self, *settings: object) -> str:
        """Return the key of an entry, given all else that the entry depends on."""
        return cache.key_of(self._program_key, self._weights_digest, settings)


def read(key: str, store: WeightStore) -> CacheEntry | None:
    """Return an entry, if it is there and whole. Its weights join `store`."""
    try:
        with (path := cache.MODELS.path(key)).open("rb") as file:
            entry = serialiser.load(file, key, store)
    except (OSError, ValueError) as error:
        _log.debug("no entry %s: %s", key, error)
        if isinstance(error, ValueError):  # it is damaged, and must make way
            with contextlib.suppress(OSError):
                cache.MODELS.path(key).unlink()
        return None
    assert isinstance(entry, CacheEntry)
    store.filter_bytes = entry.filter_bytes
    with contextlib.suppress(OSError):  # many systems note a reading only once a day
        os.utime(path)
    return entry


def write(key: str, entry: CacheEntry, store: WeightStore, replaces: bool) -> None:
    """Store an entry, if there is room and nothing in it is this process's alone."""
    try:
        with cache.MODELS.writing(key, store.nbytes, replaces) as stream:
            serialiser.dump(entry, stream, key, store)
        cache.MODELS.trim(cache.MODELS.max_bytes)  # its size was only an estimate
    except (OSError, *serialiser.UNSERIALISABLE) as error:
        _log.debug("the entry %s is not stored: %r", key, error)
