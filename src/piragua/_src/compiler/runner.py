"""Runs a Program as one step of eager code, with other Programs for its gradient."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.autograd.engine import gradients
from piragua._src.compiler.compiled import compile
from piragua._src.compiler.options import Options
from piragua._src.compiler.sharing import TangledError, Views, written_parameters
from piragua._src.compiler.splitting import Split, UnsplittableError, Used
from piragua._src.core import gpu
from piragua._src.core.lru import LruCache
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Effect, Tensor, devices
from piragua._src.dispatch.state import is_checking, profiled, state, using
from piragua._src.dispatch.tape import Node, ProgramNode, Saved, edge_of
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.ir.program import Program, Value
from piragua._src.ops import arrays
from piragua._src.ops.basic import assign
from piragua._src.ops.generator import get_rng_state, set_rng_state
from piragua._src.runtime.executable import Executable
from piragua._src.runtime.interpreter import Interpreter

MAX_SPLITS = 8  # for one Program: the sets of inputs and parameters that have had gradients


def _needs_grad(sources: Sequence[Tensor]) -> tuple[bool, ...]:
    return tuple([edge_of(x) is not None for x in sources]) if state.grad_enabled else ()


def _as_python(output: Tensor) -> Any:
    if not arrays.is_array(output):
        return output
    return [arrays.array_read(output, n) for n in range(int(arrays.array_length(output)))]


def kept_from_writes(tensors: Sequence[Tensor]) -> list[Any]:
    """Lift tensors, and copy each that shares the memory of a parameter which the run writes."""
    written = written_parameters(current_tracer().program)

    def is_at_risk(value: Value) -> bool:
        maker = value.producer
        while maker is not None and maker.definition.is_view:
            maker = maker.operands[0].producer
        return maker is not None and maker.attrs.get("parameter_name") in written

    return [assign(x) if is_at_risk(x._value) else x for x in map(current_tracer().lift, tensors)]


class Runner:
    """Calls a Program on eager tensors, on the tape where its inputs or parameters are.

    The results share memory, and have gradients, as those of the same ops in eager code do.
    """

    def __init__(self, program: Program, label: str = "a to_static function") -> None:
        self.program, self.label = program, label
        self.draws = any(Effect.RANDOM in op.definition.effects for op in program.block.walk())
        self._views: Views | None = None  # without them, each call is interpreted
        if all(value.meta.layout is not Layout.ARRAY for _, value in program.outputs()):
            with contextlib.suppress(TangledError):
                self._views = Views(program)
        self.core = self._views.core if self._views else program  # what is compiled
        self._count = len(self.core.outputs())
        self._splits = LruCache[tuple[bool, ...], Split | None](MAX_SPLITS)
        self._executable: Executable | None = None  # for calls without a gradient

    @profiled(lambda runner: runner.label)
    def __call__(self, *inputs: Tensor) -> list[Any]:
        """Return the outputs. A tensor array comes as a list."""
        views = self._views
        if views is None or is_checking() or (results := self._compiled(inputs)) is None:
            return self.interpret(inputs)
        return views(inputs, results) if views.are_needed else results

    def interpret(self, inputs: Sequence[Tensor]) -> list[Any]:
        """Return the outputs, op by op."""
        return [*map(_as_python, self._interpreter(*inputs))]

    @functools.cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.program)

    def prepare(self, inputs: Sequence[Tensor]) -> Split | None:
        """Compile what a call with these inputs runs. Return its Split, if it has a gradient."""
        if self._views is None:
            return None
        sources = [*inputs, *self.core.parameters.values()]
        needs_grad = _needs_grad(sources)
        if any(needs_grad):
            return self._split(needs_grad, sources)
        self._inference()
        return None

    def _inference(self) -> Executable:
        if self._executable is None:
            options = Options(owned=self._count, checked=False, appends=True)
            self._executable = compile(self.core, options=options)
        return self._executable

    def _split(self, needs_grad: tuple[bool, ...], sources: Sequence[Tensor]) -> Split | None:
        is_on_host = not (gpu.loaded and devices.involve_gpu(sources))
        key = (*needs_grad, is_on_host)
        split = self._splits.get(key)
        if split is None and key not in self._splits:
            with contextlib.suppress(UnsplittableError):
                split = Split(self.core, needs_grad, is_on_host)
            self._splits[key] = split
        return split

    def _compiled(self, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        """Return the results of `core`, or None if the call is to be interpreted."""
        if gpu.loaded:  # what the tape keeps no longer follows other tensors
            device = devices.common(self.label, [*inputs, *self.core.parameters.values()])
            inputs = tuple(devices.moved(x, device) if x._is_free else x for x in inputs)
        sources = [*inputs, *self.core.parameters.values()]
        needs_grad = _needs_grad(sources)
        if not any(needs_grad):
            return self._inference()(*inputs)
        split = self._split(needs_grad, sources)
        if split is None:
            return None
        node = _CallNode(self, split, sources)  # first, since the run may write to a parameter
        results = split.forward(*inputs)
        node.finish([results[number] for number in split.seeded], results[self._count :])
        return results[: self._count]


class _CallNode(ProgramNode):
    """One call of a Program."""

    __slots__ = ("kept", "rng_state", "runner", "spent", "split", "used")
    takes_none = True

    def __init__(self, runner: Runner, split: Split, sources: Sequence[Tensor]) -> None:
        self.kept: list[Any] = [*map(Saved, sources, split.frozen)]
        edges: list[Any] = [None] * len(sources)
        for number in split.reached:
            edges[number] = self.kept[number].edge
        super().__init__(edges, ())
        self.runner, self.split, self.feeding = runner, split, split.feeding
        self.rng_state = get_rng_state() if runner.draws else None
        self.used: Used = ()  # by the latest walk
        self.spent: Used = ()  # by the walks that did not retain the graph

    def finish(self, results: Sequence[Tensor], extra: Sequence[Tensor]) -> None:
        """Keep what the forward Program gave for the gradient, and tape its results."""
        self.kept += [Saved(tensor, outlasts_updates=True) for tensor in extra]
        self.result_metas = [result.meta for result in results]
        self.attach(results)
        if self.split.condition_count and not all(extra[: self.split.condition_count]):
            for result, eager in zip(results, self.repeat(())[0], strict=True):
                if eager.stop_gradient:
                    result.stop_gradient, result._edge = True, None

    def _begin(self, grads: Sequence[Tensor | None]) -> Used:
        """Note which results this walk comes from, and check that it can."""
        used = self.used = tuple([n for n, grad in enumerate(grads) if grad is not None])
        if self.spent and not set(used).issubset(self.split.walkable_after(self.spent)):
            raise RuntimeError(
                f"backward has already gone through {self.runner.label} and freed its values; "
                "pass retain_graph=True the first time"
            )
        return used

    @profiled(lambda node: f"{node.runner.label}_grad")
    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Run a backward Program or, if the gradient is to be differentiated, the tape."""
        used = self._begin(grads)
        backward = None if state.grad_enabled else self.split.backward(used)
        if backward is None or (self.spent and not all(self.kept[n] for n in backward.read)):
            return self._pull_on_tape(grads)
        saved = [self.kept[number].read(self.runner.label) for number in backward.read]
        for number, x in zip(backward.read, saved, strict=True) if gpu.loaded else ():
            if number >= len(self.edges) and devices.device_of(x) is None:
                devices.freed(x)  # a random key stays on the host, whatever the call's device
        found = backward(*[grads[number] for number in used], *saved)
        return [*map(found.get, range(len(wanted)))]

    def _pull_on_tape(self, grads: Sequence[Tensor]) -> list[Tensor | None]:
        outputs, sources = self.repeat(grads)
        results, seeds = [outputs[n] for n in self.used], [grads[n] for n in self.used]
        return gradients(results, sources, seeds, state.grad_enabled)

    def repeat(self, grads: Sequence[Tensor | None]) -> tuple[list[Tensor], list[Tensor]]:
        """Repeat the call op by op, with the same random numbers and without its effects."""
        self._begin(grads)
        core, label = self.runner.core, self.runner.label
        sources = [_apart(saved.read(label)) for saved in self.kept[: len(self.edges)]]
        count = len(sources) - len(core.parameters)
        parameters = dict(zip(core.parameters, sources[count:], strict=True))
        with _drawing_from(self.rng_state), using(grad_enabled=True, saved_hooks=None):
            outputs = Interpreter(core).repeat(sources[:count], parameters)
        return [outputs[number] for number in self.split.seeded], sources

    def release(self) -> None:
        """Drop what eager code would, which leaves what only other results need."""
        self.spent = tuple(sorted({*self.spent, *self.used})) if self.spent else self.used
        walkable = self.split.walkable_after(self.spent)
        if not walkable:
            self.kept = []
            return
        backward = None if self.split.has_regions else self.split.backward(walkable)
        needed = {*range(len(self.edges)), *(backward.read if backward else ())}
        self.kept = [saved if n in needed else None for n, saved in enumerate(self.kept)]


class _Passing(Node):
    __slots__ = ()

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        return grads


def _apart(source: Tensor) -> Tensor:
    """Give a source a place on the tape that no other source was computed from."""
    alias = source._alias()
    if edge := edge_of(source):
        _Passing([edge], [source.meta]).attach([alias])
    return alias


@contextlib.contextmanager
def _drawing_from(rng_state: Any) -> Iterator[None]:
    if rng_state is None:
        yield
        return
    present = get_rng_state()
    set_rng_state(rng_state)
    try:
        yield
    finally:
        set_rng_state(present)
