"""A Program, ready to run fast."""

from __future__ import annotations

import copy
from collections.abc import Collection

from piragua._src.codegen import target
from piragua._src.compiler import cuda, passes, precision, segments
from piragua._src.core import gpu
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Program
from piragua._src.ops.basic import assign
from piragua._src.runtime import arena
from piragua._src.runtime.interpreter import Interpreter, copy_program


class CompiledProgram:
    """Gives what `Interpreter` gives, on eager tensors and off the tape.

    `threads` is an upper limit; None means every core. Kernels are generated when first needed.
    With `freeze_parameters`, their present values become the code's constants. `precisions` may
    then allow "bfloat16" and "int8". With `takes_parameters`, `program` loses its own, so that
    weights are not held twice while they are folded and packed.
    """

    def __init__(
        self,
        program: Program,
        *,
        threads: int | None = None,
        freeze_parameters: bool = False,
        takes_parameters: bool = False,
        precisions: Collection[str] = (),
    ) -> None:
        host = target.host()
        with using(tracer=None, grad_enabled=False, amp=None), devices.using(None):
            given, program = program, copy_program(program)
            if takes_parameters:
                given.parameters.clear()
            program = passes.simplify(
                program, freeze_parameters, precision.usable(precisions, host)
            )
            self._on_gpus = cuda.OnGpus(program) if gpu.loaded else None
            self.segments = segments.outline(program, host, threads)
        self._interpreter = Interpreter(program)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs. One may share memory with an input, a parameter or another."""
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
