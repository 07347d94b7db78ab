"""A Program, ready to run fast."""

from __future__ import annotations

import copy

from piragua._src.compiler import backends, cuda, passes, segments, sharing
from piragua._src.compiler.options import Options
from piragua._src.core import gpu
from piragua._src.core.collector import uncollected
from piragua._src.dispatch import Tensor, devices, structure
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Program
from piragua._src.ops.basic import assign
from piragua._src.runtime import arena
from piragua._src.runtime.interpreter import Interpreter, copy_program

_ENDS = (structure.data, structure.parameter, structure.fetch)


def compile(program: Program, backend: None = None, options: Options = Options()) -> Executable:  # noqa: B008
    """Return `program`, ready to run. Without a back end, it runs wherever its inputs are."""
    return (Executable if options.checked else _UncheckedExecutable)(program, options)


class Executable:
    """Gives what `Interpreter` gives, on eager tensors and off the tape."""

    @uncollected()
    def __init__(self, program: Program, options: Options) -> None:
        threads, _, takes_parameters, _, owned, *_ = options
        backend = backends.for_device(None)
        with using(tracer=None, grad_enabled=False, amp=None), devices.using(None):
            program = program if takes_parameters else copy_program(program)
            self._owned = len(program.outputs()) if owned is None else owned
            self._on_gpus = cuda.OnGpus(program, options, self._owned) if gpu.loaded else None
            if backend is not None:
                passes.run_passes(program, backend, options)
            self.segments = segments.outline(program, backend, threads)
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

    def clone(self) -> Executable:
        """Return one that shares code and weights. Each thread has its own memory in any case."""
        return copy.copy(self)

    def shrink(self) -> None:
        """Give back the memory that holds this thread's intermediate results."""
        arena.release()


class _UncheckedExecutable(Executable):
    def __init__(self, program: Program, options: Options) -> None:
        super().__init__(program, options)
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
        for output, donor in options.donors:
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
            self._on_gpus = Executable(self._given, Options(owned=self._owned))._on_gpus
        return super().__call__(*inputs)
