"""Runs the compiler's passes on a static Program, by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from piragua._src.compiler import backends, passes
from piragua._src.compiler.options import Options
from piragua._src.core.errors import require_type
from piragua._src.dispatch import structure
from piragua._src.dispatch.tracer import unlink
from piragua._src.ir.program import Value
from piragua._src.static.program import Program

_SWEEP = "dead_code_elimination_pass"
# The others need frozen parameters or one back end, or leave ops that no file can hold.
_OFFERED = ("decompose", "fold", "merge", "loops")
_PADDLE_NAMES = {
    "common_subexpression_elimination_pass": "merge",
    "constant_folding_pass": "fold",
    "identity_op_clean_pass": "fold",
}


class PassManager:
    """A list of passes. Each is asked for by name, so `opt_level` has no effect."""

    def __init__(self, opt_level: int = 2) -> None:
        self._names: list[str] = []
        self._prints_programs = self._prints_counts = False

    def add_pass(self, name: str, attrs: Mapping[str, Any] | None = None) -> None:
        """Add a pass at the end."""
        known = [_SWEEP, *_PADDLE_NAMES, *_OFFERED]
        if name not in known:
            raise ValueError(f"there is no pass {name!r:.60}; the passes are {', '.join(known)}")
        if options := sorted(set(attrs or ()) - {"__place__", "__param_scope__"}):
            raise ValueError(f"the pass {name} has no options {options}")
        self._names.append(name)

    def passes(self) -> list[str]:
        """Return the names of the passes."""
        return list(self._names)

    def empty(self) -> bool:
        """Tell whether it has no pass."""
        return not self._names

    def clear(self) -> None:
        """Forget the passes."""
        self._names.clear()

    def enable_ir_printing(self) -> None:
        """Print the Program after each pass."""
        self._prints_programs = True

    def enable_print_statistics(self) -> None:
        """Print the number of operations before and after each pass."""
        self._prints_counts = True

    def run(self, program: Program) -> None:
        """Rewrite `program` in place."""
        require_type(program, Program, "PassManager.run: expected a Program")
        for name in self._names:
            before = program.num_ops()
            _run_pass(program, name)
            if self._prints_counts:
                print(f"{name}: {before} operations became {program.num_ops()}")
            if self._prints_programs:
                print(f"After {name}:\n{program}")


def _run_pass(program: Program, name: str) -> None:
    builder, kept = program.builder, _outputs(program, with_unused=name != _SWEEP)
    block = builder.checked_block()
    builder.insert_before(None)
    with builder.editing():
        pins = {x: block.append(structure.fetch, (x,), {"name": ""}, ()) for x in kept}
        try:
            if name == _SWEEP:
                block.sweep()
            else:
                builder.compiled_by = name
                _run_compiler_pass(program, _PADDLE_NAMES.get(name, name))
        finally:
            unlink(pins.values())
            pinning = set(pins.values())
            block.ops = [op for op in block.ops if op not in pinning]
            builder.follow({old: pin.operands[0] for old, pin in pins.items()})


def _outputs(program: Program, with_unused: bool) -> list[Value]:
    """Return the values that must still be there to be fetched after a pass."""
    marked = [*program.named.values(), *(x for x in program.builder.handles() if x.persistable)]
    values = {tensor._value for tensor in marked}
    results = (value for op in program.ir.block.ops for value in op.results)
    return [value for value in results if value in values or (with_unused and not value.users)]


def _run_compiler_pass(program: Program, name: str) -> None:
    backend = backends.for_device(None)
    if backend is None:
        raise NotImplementedError(f"the pass {name} needs a processor that the compiler knows")
    (chosen,) = (each for each in passes.PASSES if each.name == name)
    parameters = program.ir.parameters
    passes.run_pass(chosen, program.ir, backend, Options())
    program.ir.parameters = parameters  # those that nothing uses can still be saved
