"""`Predictor`: a loaded model, with a handle for each input and output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from piragua._src.core import appending, gpu
from piragua._src.core.errors import DTypeError, require_type
from piragua._src.core.meta import Meta
from piragua._src.core.release import PADDLE_VERSION
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tensor import frozen
from piragua._src.formats.versions import Versions, widened
from piragua._src.inference.config import Config
from piragua._src.inference.engine import Engine, Version
from piragua._src.inference.exchange import Exchange
from piragua._src.inference.handle import (
    Handle,
    InputHandle,
    Levels,
    OutputHandle,
    output_of,
    tensor_of,
)
from piragua._src.inference.shortcut import Shortcut
from piragua._src.ops.basic import assign
from piragua._src.runtime import arena
from piragua._src.runtime.segment import Segment


def _widened(name: str, declared: Meta, given: Meta) -> Meta:
    if given.dtype is not declared.dtype and {given.dtype.kind, declared.dtype.kind} != {"i"}:
        raise DTypeError(f"input {name!r} must be {declared.dtype.label}, not {given.dtype.label}")
    return widened(declared, given)


def _for_caller(output: Tensor) -> Tensor:
    """Return a tensor whose writes do not show in the output's handle."""
    if appending.is_appended(output._array):
        return frozen(output._array, output.meta)
    return devices.fixed(assign(output))


class Predictor:
    """Runs a model. Threads may share it, and each then gets the answer to its own inputs."""

    def __init__(self, config: Config) -> None:
        require_type(config, Config, "a predictor needs a Config")
        self._start(Engine(config))

    def _start(self, engine: Engine) -> None:
        self._engine = engine
        self._versions = Versions[Version]()
        count = len(engine.inputs)
        self._exchange = Exchange(2 * count, engine.copy)  # for the arrays, and then for their LoDs
        self._inputs = {
            name: InputHandle(name, meta, self._exchange, number, count + number)
            for number, (name, meta) in enumerate(engine.inputs.items())
        }
        self._outputs = {
            name: OutputHandle(name, meta, self._exchange, number)
            for number, (name, meta) in enumerate(engine.outputs)
        }
        self._shortcut: Shortcut | None = None  # for inputs like those of the latest run

    def get_input_names(self) -> list[str]:
        """Return the names of the inputs, in order."""
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        """Return the names of the outputs, in order."""
        return [name for name, _ in self._engine.outputs]

    def get_input_handle(self, name: str) -> Handle:
        """Return the handle of an input."""
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Handle:
        """Return the handle of an output, which each run fills."""
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[Tensor] | None = None) -> list[Tensor] | None:
        """Run on what the input handles hold. Given a list of Tensors, return such a list."""
        if inputs is not None:
            if len(inputs) != len(self._inputs):
                raise ValueError(f"the model takes {len(self._inputs)} inputs, not {len(inputs)}")
            for handle, tensor in zip(self._inputs.values(), inputs, strict=True):
                require_type(tensor, Tensor, "run takes a list of Tensors")
                handle._share(tensor)
        slots, count = self._exchange.begin_run(), len(self._inputs)
        arrays, lods = slots[:count], slots[count:]
        shortcut = self._shortcut
        held = shortcut.run(arrays, lods) if shortcut else None
        if held is None:
            outputs = self._run_on_tensors(arrays, lods)
            held = [*map(output_of, outputs)]
        elif inputs is not None:
            outputs = [*map(tensor_of, held)]
        self._exchange.end_run(held)
        if inputs is None:
            return None
        with using(tracer=None, grad_enabled=False, amp=None):
            return [*map(_for_caller, outputs)]

    def _run_on_tensors(self, arrays: list[Array], lods: list[Levels | None]) -> list[Tensor]:
        """Find the version for the inputs, and return its outputs."""
        tensors = [*map(InputHandle._checked, self._inputs.values(), arrays, lods)]
        declared = self._engine.inputs
        signature = tuple(map(_widened, declared, declared.values(), [x.meta for x in tensors]))
        shapes = {name: x.meta.shape for name, x in zip(declared, tensors, strict=True)}
        _, version = self._versions.find(signature, shapes, self._engine.version)
        with using(tracer=None, grad_enabled=False, amp=None):
            device = self._engine.device
            if gpu.loaded:
                with devices.using(device):
                    outputs = self._engine.run(version, [devices.moved(x, device) for x in tensors])
            else:
                outputs = self._engine.run(version, tensors)
        is_as_declared = [x.shape for x in signature] == [x.shape for x in declared.values()]
        self._shortcut = Shortcut.of(version, arrays, lods, is_as_declared)
        return outputs

    def _segments(self) -> list[Segment]:
        return [segment for version in self._versions.values() for segment in version.segments]

    def clone(self, stream: Any = None) -> Predictor:
        """Return a predictor with handles of its own, which shares the code and the weights."""
        twin = object.__new__(type(self))
        twin._start(self._engine)
        return twin

    def try_shrink_memory(self) -> int:
        """Give back the memory of intermediate results. Code, weights and outputs stay."""
        arena.release()
        return 0

    def clear_intermediate_tensor(self) -> None:
        """Give back the memory of intermediate results."""
        self.try_shrink_memory()


def _handle(handles: Mapping[str, Handle], name: str, kind: str) -> Handle:
    if name not in handles:
        raise ValueError(f"the model has no {kind} {name!r}; its {kind}s are {list(handles)}")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    """Load the model that `config` names."""
    return Predictor(config)


class PredictorPool:
    """A predictor and its clones, `size` in all."""

    def __init__(self, config: Config, size: int) -> None:
        if size < 1:
            raise ValueError(f"a pool needs at least one predictor, not {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        """Return the predictor at `index`."""
        if not 0 <= index < len(self._predictors):
            raise ValueError(
                f"the pool has {len(self._predictors)} predictors, and none at {index}"
            )
        return self._predictors[index]


def get_version() -> str:
    """Return the version of Paddle whose models and interface are served."""
    return f"version: {PADDLE_VERSION}\n"
