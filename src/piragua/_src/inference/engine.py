"""What the clones of a predictor share: the model, ready to run for each kind of input."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence

import numpy as np

from piragua._src.codegen import machine, target
from piragua._src.core import buffers, cores
from piragua._src.core.assumptions import Conditions
from piragua._src.core.collector import uncollected
from piragua._src.core.debugging import UsedUpError
from piragua._src.core.locks import new_lock
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.dispatch.state import is_checking, using
from piragua._src.formats.loading import load_model
from piragua._src.formats.model import Model
from piragua._src.formats.versions import Shapes, Signature, Versions
from piragua._src.inference import entries
from piragua._src.inference.config import Config
from piragua._src.inference.entries import CachedModel, CacheEntry
from piragua._src.ir.program import Program
from piragua._src.kernels.store import WeightStore
from piragua._src.runtime.executable import Executable
from piragua._src.runtime.interpreter import Interpreter
from piragua._src.runtime.segment import Segment
from piragua._src.runtime.transfers import Copier

_MAX_ENTRIES = 8  # for one signature, each with other conditions on the shapes
_MIN_MAPPED_BYTES = 1 << 20  # smaller weights are not worth loading a second time


class Version:
    """The model for inputs of one signature. If it has a `key`, the disk cache has it too."""

    def __init__(
        self, run: Executable | Interpreter, conditions: Conditions, key: str | None = None
    ) -> None:
        self.run, self.conditions = run, conditions
        self.segments: Sequence[Segment] = run.segments if isinstance(run, Executable) else ()
        self.key = key
        self.stored_plans = self.count_plans()

    def count_plans(self) -> int:
        """Return how many plans it has. Inputs that the first ones refuse add more."""
        return sum([len(segment.plans) for segment in self.segments])


class Engine:
    """Inputs that the file does not declare need a Program of their own.

    All of those find their weights, folded and packed, in one store.
    """

    inputs: dict[str, Meta]  # as the file declares them
    outputs: list[tuple[str, Meta]]

    @uncollected()
    def __init__(self, config: Config) -> None:
        self.device, self._threads = config._device, config._threads
        self._is_optimised = config.ir_optim() and not is_checking()
        self._precisions = config._served_precisions()
        self._lock = new_lock()
        self._store = WeightStore()
        self._has_read_weights = False
        is_native = self._is_optimised and self.device is None and target.host() is not None
        self.copy: Callable[[Array], Array] = (
            Copier(self._threads) if is_native else np.ndarray.copy
        )
        is_cached = is_native and entries.is_usable()
        self._source = (CachedModel if is_cached else load_model)(*config._sources())
        self._versions = Versions[Version]()
        with using(tracer=None), devices.using(None):
            first = self._made(None, None)
        self._versions.add(tuple(self.inputs.values()), first)

    @property
    def model(self) -> Model:
        """The file, parsed."""
        return self._source.parsed() if isinstance(self._source, CachedModel) else self._source

    def version(self, signature: Signature, shapes: Shapes) -> tuple[Conditions, Version]:
        """Return what runs such inputs, and the conditions on which it serves."""
        with self._lock, using(tracer=None), devices.using(None):
            return self._versions.find(signature, shapes, self._made)

    def run(self, version: Version, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return the outputs."""
        if isinstance(version.run, Interpreter):
            with using(tuned=False):
                return version.run(*inputs)
        outputs = version.run(*inputs)
        if version.key is not None and version.count_plans() != version.stored_plans:
            self._write(version)  # so that the next process need not lower it either
        return outputs

    @uncollected()
    def _made(
        self, signature: Signature | None, shapes: Shapes | None
    ) -> tuple[Conditions, Version]:
        """Load a version from the cache, or else compile it. No signature is the declared one."""
        key = None
        for key in self._keys(signature):
            if (entry := entries.read(key, self._store)) is None:
                break
            if shapes is None or entry.conditions.hold(shapes):
                if signature is None:
                    self.inputs, self.outputs = entry.inputs, entry.outputs
                return entry.conditions, Version(entry.executable, entry.conditions, key)
        if signature is not None and not self._has_read_weights:
            self._check_weights()  # before anything of another model's enters the store
        version = self._compiled(signature, shapes)
        is_unchanged, self._has_read_weights = self._check_weights(), True
        is_large = self._store.nbytes >= _MIN_MAPPED_BYTES
        if is_unchanged and key is not None and isinstance(version.run, Executable):
            version.key = key
            self._write(version, replaces=signature is not None)
            if signature is None and is_large:
                version = self._mapped(key) or version
        # The Programs on the way are cycles that hold weights. All of them are still young.
        gc.collect(0)
        if is_large:
            buffers.trim_heap()
        return version.conditions, version

    def _mapped(self, key: str) -> Version | None:
        """Start again from the entry that was just stored, whose pages other processes share."""
        store = WeightStore()
        if (entry := entries.read(key, store)) is None:
            return None
        self._store, self._has_read_weights = store, False
        return Version(entry.executable, entry.conditions, key)

    def _keys(self, signature: Signature | None) -> list[str]:
        if not isinstance(self._source, CachedModel) or not entries.is_usable():
            return []
        threads = self._threads, cores.budget().granted(self._threads)
        settings = target.host(), threads, self._precisions, signature
        count = 1 if signature is None else _MAX_ENTRIES
        return [self._source.key(*settings, number) for number in range(count)]

    def _check_weights(self) -> bool:
        """Tell whether the weights file is as it was. Until it has been read once, it must be."""
        is_unchanged = not isinstance(self._source, CachedModel) or self._source.is_unchanged()
        if not (is_unchanged or self._has_read_weights):
            raise ValueError("the weights file has changed since the model was loaded")
        return is_unchanged

    def _compiled(self, signature: Signature | None, shapes: Shapes | None) -> Version:
        conditions, program = self._traced(signature, shapes)
        try:
            return Version(self._ready(program), conditions)
        except UsedUpError:
            from piragua._src.compiler import uncompiled

            conditions, program = self._traced(signature, shapes)
            for parameter in program.parameters.values():
                devices.move(parameter, self.device)
            return Version(uncompiled(program), conditions)

    def _traced(
        self, signature: Signature | None, shapes: Shapes | None
    ) -> tuple[Conditions, Program]:
        model = self.model
        for segment in (x for version in self._versions.values() for x in version.segments):
            segment.body.restored()  # which lets the store find all that was derived for it
        weights = model.weights.shared(self._store) if model.weights else None
        declared = model.input_metas()
        metas = tuple(declared.values()) if signature is None else signature
        conditions, program = model.version(metas, shapes, weights)
        if signature is None:
            self.inputs = declared
            self.outputs = [(name, Meta((), x.meta.dtype)) for name, x in program.outputs()]
        return conditions, program

    def _ready(self, program: Program) -> Executable | Interpreter:
        if not self._is_optimised:
            for parameter in program.parameters.values():
                devices.move(parameter, self.device)
            return Interpreter(program)
        from piragua._src.compiler import Options, backends, compile  # a warm start needs none

        options = Options(
            threads=self._threads,
            freeze_parameters=True,
            takes_parameters=True,
            appends=True,
            precisions=self._precisions,
        )
        return compile(program, backends.for_device(self.device), options)

    def _write(self, version: Version, replaces: bool = True) -> None:
        assert version.key is not None and isinstance(version.run, Executable)
        with machine.lock:
            version.stored_plans = version.count_plans()
            if entries.is_usable():
                parts = self.inputs, self.outputs, version.conditions, version.run
                entry = CacheEntry(*parts, self._store.filter_bytes)
                entries.write(version.key, entry, self._store, replaces)
