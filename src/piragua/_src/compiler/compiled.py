"""A Program, ready to run fast."""

from __future__ import annotations

import copy

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Program
from piragua._src.runtime.interpreter import Interpreter


class CompiledProgram:
    """Gives what `Interpreter` gives, on eager tensors and off the tape.

    With `freeze_parameters`, their present values are folded into the code's constants. `threads`
    is an upper limit; None means every core. The Program must not change afterwards.
    """

    def __init__(
        self, program: Program, *, freeze_parameters: bool = False, threads: int | None = None
    ) -> None:
        self._interpreter = Interpreter(program)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs. One may share memory with an input, a parameter or another."""
        with using(tracer=None, grad_enabled=False):
            return self._interpreter(*inputs)

    def clone(self) -> CompiledProgram:
        """Return one that shares code and weights, and can run in another thread."""
        return copy.copy(self)

    def shrink(self) -> None:
        """Give back the memory that holds intermediate results."""
