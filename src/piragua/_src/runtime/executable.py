"""A compiled Program: native segments, with the interpreter between them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from piragua._src.core import appending, gpu
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Array, Tensor, devices, structure, wrap
from piragua._src.dispatch.state import using
from piragua._src.ir.definition import Definition
from piragua._src.ir.program import Literal, Program
from piragua._src.ops.basic import assign
from piragua._src.runtime.interpreter import Interpreter
from piragua._src.runtime.lod import LodInterface
from piragua._src.runtime.segment import Segment

_INTERFACE = (structure.data, structure.parameter, structure.fetch)


class Wiring(NamedTuple):
    """How a Program of one segment is called without the interpreter.

    Its values are numbered in this order: the inputs, the parameters, the segment's outputs.
    """

    segment: Segment
    parameters: list[Tensor]
    operands: list[int]
    outputs: list[int]
    first_result: int


class Executable:
    """Gives what `Interpreter` gives, on eager tensors and off the tape. `compile` makes one.

    It owns its Program, and with that its code and its weights, which go as soon as it does. Any
    number of threads may call it at once. `for_gpu` gives its twin for a GPU that inputs are on.
    With `lod`, the Program has the offsets of its inputs and outputs as tensors of their own.
    """

    def __init__(
        self,
        program: Program,
        is_checked: bool = True,
        for_gpu: Callable[[int], Executable] | None = None,
        lod: LodInterface | None = None,
    ) -> None:
        self.lod = lod
        self.program, self.is_checked = program, is_checked
        definitions = (op.definition for op in program.block.walk())
        self.segments = [x for x in definitions if isinstance(x, Segment)]
        self.wiring = _wiring(program)
        self._interpreter = Interpreter(program)
        self._for_gpu = for_gpu

    def __del__(self) -> None:
        # A Program's nodes refer to each other, so what they hold would wait for the collector.
        for op in self.program.block.walk():
            del op.definition

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs."""
        if not self.is_checked and self.wiring is not None:
            segment, parameters, operands, outputs, _ = self.wiring
            values = [*inputs, *parameters]
            results = segment.run([values[number] for number in operands])
            if results is not None:
                values += results
                return [values[number] for number in outputs]
        if not gpu.loaded:
            return self._interpret(inputs)
        # What the Program makes from nothing is made where its data are.
        device = devices.common("a compiled program", [*inputs, *self.program.parameters.values()])
        with devices.using(device):
            if device is None or self._for_gpu is None:
                return self._interpret(inputs)
            return self._for_gpu(device)._interpret(inputs)

    def _interpret(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with using(tracer=None, grad_enabled=False, amp=None):
            results = self._interpreter(*(self.lod.split(inputs) if self.lod else inputs))
            results = [assign(x) if _is_held(x) else x for x in results]
            return self.lod.join(results) if self.lod else results

    def bind(self, examples: Sequence[Array]) -> Callable[..., list[Array] | None] | None:
        """Return one native call on host arrays with the shapes, dtypes and strides of these.

        There is none if a run needs more than that. The call gives None where an index is bad.
        """
        if self.wiring is None or self.wiring.parameters:
            return None
        segment, _, operands, outputs, count = self.wiring
        call = segment.bind([wrap(examples[number]) for number in operands])
        has_all_inputs = operands == list(range(count))
        has_all_results = outputs == list(range(count, count + len(segment.dtypes)))
        if call is None or (has_all_inputs and has_all_results):
            return call

        if has_all_results and len(operands) > 1:
            pick = operator.itemgetter(*operands)
            return lambda *arrays: call(*pick(arrays))

        def rewired(*arrays: Array) -> list[Array] | None:
            results = call(*[arrays[number] for number in operands])
            if results is None:
                return None
            values = [*arrays, *results]
            return [values[number] for number in outputs]

        return rewired


def _wiring(program: Program) -> Wiring | None:
    steps = [op for op in program.block.ops if op.definition not in _INTERFACE]
    if len(steps) != 1 or not isinstance(segment := steps[0].definition, Segment):
        return None
    read = [op for op in program.block.ops if op.definition is structure.parameter]
    values = [*program.inputs().values(), *(op.result for op in read), *steps[0].results]
    numbers = {value: number for number, value in enumerate(values)}
    return Wiring(
        segment,
        parameters=[program.parameters[op.attrs["parameter_name"]] for op in read],
        operands=[numbers[value] for value in steps[0].operands],
        outputs=[numbers[value] for _, value in program.outputs()],
        first_result=len(values) - len(steps[0].results),
    )


class HeldConstant(Definition):
    """The definition of a constant that is not copied for each run."""

    name = "piragua.held"

    def __init__(self, literal: Literal) -> None:
        self._tensor = wrap(literal.array.view())
        self._tensor._array.flags.writeable = False
        self._copies: dict[int | None, Tensor] = {}

    def __reduce__(self) -> tuple[type[HeldConstant], tuple[Literal]]:
        return HeldConstant, (Literal(self._tensor._array),)

    def replay(self, operands: object, attrs: object, blocks: object) -> Sequence[Tensor]:
        """Return the constant, on the current device."""
        if not gpu.loaded:
            return [self._tensor]
        if devices.current() not in self._copies:
            copy = self._copies[devices.current()] = devices.free(self._tensor._array)
            copy._version = _HeldVersion([0, 0, False])
        return [self._copies[devices.current()]]


class _HeldVersion(list[object]):
    """The version of a held constant and its views, since CuPy has no read-only arrays."""


def _is_held(tensor: Tensor) -> bool:
    """Tell whether a result may be the Program's own memory, which a caller must not get."""
    if tensor.meta.layout is not Layout.DENSE or appending.is_appended(tensor._array):
        return False
    return type(tensor._version) is _HeldVersion or not gpu.is_writeable(tensor._array)
