"""A Program, ready to run fast."""

from __future__ import annotations

import copy

from piragua._src.codegen import target
from piragua._src.compiler import passes, segments
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Program
from piragua._src.ops.basic import assign
from piragua._src.runtime import arena
from piragua._src.runtime.interpreter import Interpreter, copy_program


class CompiledProgram:
    """Gives what `Interpreter` gives, on eager tensors and off the tape.

    With `freeze_parameters`, their present values are folded into the code's constants. `threads`
    is an upper limit; None means every core. Kernels are generated when they are first needed.
    """

    def __init__(
        self, program: Program, *, freeze_parameters: bool = False, threads: int | None = None
    ) -> None:
        with using(tracer=None, grad_enabled=False, amp=None):
            program = copy_program(program)
            passes.simplify(program, freeze_parameters)
            self.segments = segments.outline(program, target.host(), threads)
        self._interpreter = Interpreter(program)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs. One may share memory with an input, a parameter or another."""
        with using(tracer=None, grad_enabled=False, amp=None):
            outputs = self._interpreter(*inputs)
            return [assign(x) if segments.is_constant_data(x) else x for x in outputs]

    def clone(self) -> CompiledProgram:
        """Return one that shares code and weights. Each thread has its own memory in any case."""
        return copy.copy(self)

    def shrink(self) -> None:
        """Give back the memory that holds this thread's intermediate results."""
        arena.release()
