"""A Program, ready to run fast."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping

from piragua._src.codegen import target
from piragua._src.compiler import cuda, passes, precision, segments, sharing
from piragua._src.core import gpu
from piragua._src.core.collector import uncollected
from piragua._src.dispatch import Tensor, devices, structure
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Program
from piragua._src.ops.basic import assign
from piragua._src.runtime import arena
from piragua._src.runtime.interpreter import Interpreter, copy_program

_ENDS = (structure.data, structure.parameter, structure.fetch)


class CompiledProgram:
    """Gives what `Interpreter` gives, on eager tensors and off the tape.

    `threads` is an upper limit; None means every core. Kernels are generated when first needed.
    With `freeze_parameters`, their present values become the code's constants. `precisions` may
    then allow "bfloat16" and "int8". With `takes_parameters`, `program` is used up, so that
    weights are not held twice while they are folded and packed.

    The first `owned` outputs, or by default all, have memory of their own in every call.
    """

    @uncollected()
    def __init__(
        self,
        program: Program,
        *,
        threads: int | None = None,
        freeze_parameters: bool = False,
        takes_parameters: bool = False,
        precisions: Collection[str] = (),
        owned: int | None = None,
    ) -> None:
        host = target.host()
        with using(tracer=None, grad_enabled=False, amp=None), devices.using(None):
            program = program if takes_parameters else copy_program(program)
            program = passes.simplify(
                program, freeze_parameters, precision.usable(precisions, host)
            )
            self._owned = len(program.outputs()) if owned is None else owned
            self._on_gpus = cuda.OnGpus(program, self._owned) if gpu.loaded else None
            self.segments = segments.outline(program, host, threads)
            sharing.copy_borrowed(program, self._owned)
        self._interpreter = Interpreter(program)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs."""
        if gpu.loaded:  # what the Program makes from nothing is made where its data are
            data = [*inputs, *self._interpreter.program.parameters.values()]
            with devices.using(devices.common("a compiled program", data)):
                return self._run(inputs)
        return self._run(inputs)

    def _run(self, inputs: tuple[Tensor, ...]) -> list[Tensor]:
        with using(tracer=None, grad_enabled=False, amp=None):
            on_gpu = self._on_gpus and self._on_gpus.interpreter(devices.current())
            outputs = (on_gpu or self._interpreter)(*inputs)
            return [assign(x) if segments.is_constant_data(x) else x for x in outputs]

    def clone(self) -> CompiledProgram:
        """Return one that shares code and weights. Each thread has its own memory in any case."""
        return copy.copy(self)

    def shrink(self) -> None:
        """Give back the memory that holds this thread's intermediate results."""
        arena.release()


class TrustingProgram(CompiledProgram):
    """One for callers that have checked their inputs, and take outputs with axes in any order.

    `donors` names, for an output, an input that it may be written over. No index may then be bad.
    An output after the first `owned` may share memory with an input, a parameter or another.
    """

    def __init__(
        self, program: Program, donors: Mapping[int, int] | None = None, owned: int = 0
    ) -> None:
        super().__init__(program, owned=owned)
        self._given = program
        program, self._only = self._interpreter.program, None
        for segment in self.segments:
            segment.keeps_order = True
        steps = [op for op in program.block.ops if op.definition not in _ENDS]
        if len(steps) != 1 or self.segments != [steps[0].definition]:
            return
        (segment,), inputs = self.segments, list(program.inputs().values())
        read = [op for op in program.block.ops if op.definition is structure.parameter]
        self._parameters = [program.parameters[op.attrs["parameter_name"]] for op in read]
        values = [*inputs, *(op.result for op in read), *segment.outputs]
        numbers = {value: number for number, value in enumerate(values)}
        self._operands = [numbers[value] for value in segment.inputs]
        self._outputs = [numbers[value] for _, value in program.outputs()]
        self._only = segment  # it needs no interpreter around it
        for output, donor in (donors or {}).items():
            value = values[self._outputs[output]]
            if value in segment.outputs and donor in self._operands and donor not in self._outputs:
                segment.donors[segment.outputs.index(value)] = self._operands.index(donor)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs."""
        if self._only is not None:
            values = [*inputs, *self._parameters]
            results = self._only.run([values[number] for number in self._operands])
            if results is not None:
                values += results
                return [values[number] for number in self._outputs]
        if gpu.loaded and self._on_gpus is None:  # it was compiled before a GPU was asked for
            self._on_gpus = CompiledProgram(self._given, owned=self._owned)._on_gpus
        return super().__call__(*inputs)
