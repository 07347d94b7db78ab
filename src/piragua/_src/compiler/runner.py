"""Runs a Program as one step of eager code, with a second Program for its gradient."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from piragua._src.autograd.engine import gradients
from piragua._src.compiler import keeping
from piragua._src.compiler.compiled import TrustingProgram
from piragua._src.core import gpu
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Tensor, devices, structure
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Node, Saved, edge_of
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer, declare_input, declare_inputs, snapshot
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ops import arrays
from piragua._src.ops.basic import assign
from piragua._src.ops.generator import get_rng_state, set_rng_state
from piragua._src.runtime.interpreter import Interpreter


def _excerpt(
    parameters: dict[str, Any],
    inputs: Sequence[Value],
    operations: Iterable[Operation],
    outputs: Sequence[Value],
) -> Program:
    """Return a view of some operations that `Interpreter` can replay. They stay where they are."""
    view = Program()
    view.parameters, block = parameters, view.block
    for number, value in enumerate(inputs):
        block.ops.append(Operation(structure.data, (), {"name": f"input_{number}"}, block))
        block.ops[-1].results = (value,)
    block.ops += (op for op in operations if op.definition is not structure.data)
    for number, value in enumerate(outputs):
        block.ops.append(Operation(structure.fetch, [value], {"name": f"output_{number}"}, block))
    return view


def _is_array(value: Value) -> bool:
    return value.meta.layout is Layout.ARRAY


def _as_python(output: Tensor) -> Any:
    if not arrays.is_array(output):
        return output
    return [arrays.array_read(output, n) for n in range(int(arrays.array_length(output)))]


def _written(program: Program) -> set[str]:
    writes = (op for op in program.block.ops if op.definition is structure.set_parameter)
    return {op.attrs["parameter_name"] for op in writes}


def kept_from_writes(tensors: Sequence[Tensor]) -> list[Any]:
    """Lift tensors, and copy each that shares the memory of a parameter which the run writes."""
    written = _written(state.tracer.program)

    def is_at_risk(value: Value) -> bool:
        maker = value.producer
        while maker is not None and maker.definition.is_view:
            maker = maker.operands[0].producer
        return maker is not None and maker.attrs.get("parameter_name") in written

    return [assign(x) if is_at_risk(x._value) else x for x in map(state.tracer.lift, tensors)]


class _Split(NamedTuple):
    """A forward Program that also gives what the backward one needs, and that backward one.

    The sources are the inputs and then the parameters.
    """

    forward: TrustingProgram
    backward: TrustingProgram  # takes the seeds, the held sources, and the forward's extra results
    seeded: list[int]  # the outputs that have a gradient
    held: list[int]  # the sources that the backward reads
    reached: list[int]  # the sources whose gradients it gives


def _split(program: Program, needs_grad: Sequence[bool]) -> _Split | None:
    """Differentiate a Program. None means that a tensor array would pass between the halves."""
    tracer = Tracer()
    block = tracer.program.block
    with using(tracer=tracer, grad_enabled=True):
        inputs = declare_inputs({name: value.meta for name, value in program.inputs().items()})
        for tensor, is_needed in zip(inputs, needs_grad, strict=False):
            tensor.stop_gradient = not is_needed
        sources = [snapshot(tracer.lift(x)) for x in (*inputs, *program.parameters.values())]
        outputs = kept_from_writes(Interpreter(program)(*inputs))
        seeded = [number for number, output in enumerate(outputs) if edge_of(output)]
        seeds: list[Any] = [declare_input(f"seed_{n}", outputs[n].meta) for n in seeded]
        boundary = block.ops[-1]
        for seed, number in zip(seeds, seeded, strict=True):  # its unknown lengths are no new ones
            seed.meta = seed._value.meta = outputs[number].meta
        found = gradients([outputs[number] for number in seeded], sources, seeds)
        reached = [number for number, grad in enumerate(found) if grad is not None]
        grads = [tracer.lift(grad)._value for grad in found if grad is not None]

        cut = block.ops.index(boundary) + 1
        earlier, end = block.ops[:cut], len(block.ops)
        later, needed = keeping.split(grads, earlier, block.ops[cut:])
        if any(map(_is_array, needed)):
            return None
        written, names = _written(program), [*[""] * len(inputs), *program.parameters]
        held = [n for n, x in enumerate(sources) if x._value in needed and names[n] not in written]
        given = [tensor._value for tensor in (*seeds, *(sources[number] for number in held))]
        extra = [value for value in needed if value not in given]
        results = [x._value for x in (*outputs, *kept_from_writes([*map(symbolic, extra)]))]
    declared = [tensor._value for tensor in sources[: len(inputs)]]
    forward = _excerpt(tracer.program.parameters, declared, earlier + block.ops[end:], results)
    backward = _excerpt(tracer.program.parameters, given + extra, later, grads)
    with using(grad_enabled=False):
        halves = TrustingProgram(forward), TrustingProgram(backward)
    return _Split(*halves, seeded, held, reached)


class Runner:
    """Calls a Program on eager tensors, on the tape where its inputs or parameters are."""

    def __init__(self, program: Program, label: str = "a to_static function") -> None:
        self.program, self.label = program, label
        self.interpreter = Interpreter(program)
        self.draws = any("random" in op.definition.effects for op in program.block.walk())
        self._gives_arrays = any(_is_array(value) for _, value in program.outputs())
        self._count = len(program.outputs())
        self._splits: dict[tuple[bool, ...], _Split | None] = {}
        self._inference: TrustingProgram | None = None

    def __call__(self, *inputs: Tensor) -> list[Any]:
        """Return the outputs. A tensor array comes as a list."""
        if self._gives_arrays:
            return [*map(_as_python, self.interpreter(*inputs))]
        if gpu.loaded:  # what the tape keeps no longer follows other tensors
            device = devices.common(self.label, [*inputs, *self.program.parameters.values()])
            inputs = tuple(devices.moved(x, device) if x._is_free else x for x in inputs)
        sources = [*inputs, *self.program.parameters.values()]
        needs_grad = tuple([edge_of(x) is not None for x in sources]) if state.grad_enabled else ()
        if not any(needs_grad):
            self._inference = self._inference or TrustingProgram(self.program)
            return [output._alias() for output in self._inference(*inputs)]
        if needs_grad not in self._splits:
            self._splits[needs_grad] = _split(self.program, needs_grad)
        split = self._splits[needs_grad]
        if split is None:
            return self.interpreter(*inputs)
        rng_state = get_rng_state() if self.draws else None
        results = split.forward(*inputs)
        outputs = [result._alias() for result in results[: self._count]]
        seeded = [outputs[number] for number in split.seeded]
        _CallNode(self, split, sources, results[self._count :], seeded, rng_state)
        return outputs


class _CallNode(Node):
    """One call of a Program."""

    __slots__ = ("extra", "rng_state", "runner", "sources", "split")

    def __init__(
        self,
        runner: Runner,
        split: _Split,
        sources: Sequence[Tensor],
        extra: Sequence[Tensor],
        results: Sequence[Tensor],
        rng_state: Any,
    ) -> None:
        reached = set(split.reached)
        edges = [edge_of(x) if number in reached else None for number, x in enumerate(sources)]
        super().__init__(edges, [result.meta for result in results])
        self.runner, self.split, self.rng_state = runner, split, rng_state
        self.sources: list[Saved] | None = [*map(Saved, sources)]
        self.extra = [*map(Saved, extra)]
        self.attach(results)

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Run the backward Program or, if the gradient is to be differentiated, the tape."""
        if self.sources is None:
            raise RuntimeError(
                f"backward has already gone through {self.runner.label} and freed its values; "
                "pass retain_graph=True the first time"
            )
        if state.grad_enabled:
            return self._pull_on_tape(grads, self.sources)
        saved = [*(self.sources[number] for number in self.split.held), *self.extra]
        found = self.split.backward(*grads, *(tensor.read(self.runner.label) for tensor in saved))
        by_source = dict(zip(self.split.reached, found, strict=True))
        return [by_source.get(number) for number in range(len(wanted))]

    def _pull_on_tape(self, grads: Sequence[Tensor], saved: Sequence[Saved]) -> list[Tensor | None]:
        """Repeat the call op by op, with the same random numbers and without its effects."""
        program = self.runner.program
        declared, written = list(program.inputs().values()), _written(program)
        names = [*[""] * len(declared), *program.parameters]
        sources = [
            assign(program.parameters[name])
            if name in written
            else _apart(source.read(self.runner.label))
            for name, source in zip(names, saved, strict=True)
        ]
        parameters = dict(zip(names[len(declared) :], sources[len(declared) :], strict=True))
        pure = (op for op in program.block.ops if op.results or op.definition is structure.fetch)
        with _drawing_from(self.rng_state):
            repeat = Interpreter(_excerpt(parameters, declared, pure, ()))
            outputs = repeat(*sources[: len(declared)])
        return gradients([outputs[number] for number in self.split.seeded], sources, grads, True)

    def release(self) -> None:
        """Drop the saved tensors."""
        self.sources, self.extra = None, []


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
    present = get_rng_state()
    set_rng_state(rng_state or present)
    try:
        yield
    finally:
        set_rng_state(present)
