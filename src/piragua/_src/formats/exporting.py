"""Turns a model into the content of files that are right at every shape that they accept.

A model is traced with its known sizes freed, so that they are saved as formulas and not as numbers.
What the trace had to assume is saved too, and a loaded model refuses inputs that break it. Where
the rank of a result depends on a size, each outcome is traced, and the file holds a variant for it.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator

from piragua._src.core.assumptions import Assumptions
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.formats.pir_writer import SerializedProgram, file_content, serialized
from piragua._src.formats.stored_sizes import may_store_sizes
from piragua._src.ir.program import Program
from piragua._src.runtime.interpreter import copy_program

Build = Callable[[], Program]  # traces the model anew
Frees = Callable[[int, int], bool]  # takes an axis and the rank
_MAX_VARIANTS = 15
# The later ones are for a model that cannot be traced or saved with every size unknown.
_FREEDOMS: tuple[Frees, ...] = (
    lambda axis, rank: True,
    lambda axis, rank: axis != 1,
    lambda axis, rank: axis != rank - 1,
    lambda axis, rank: axis == 0,
)


def serialize_program(
    program: Program | Build, with_checksum: bool = False, **notes: str
) -> tuple[bytes, dict[str, Tensor]]:
    """Return the content of the `.json` file, and the weights that it names.

    A program `with_checksum` loads with no other weights than these. Paddle ignores the checksum,
    and the `notes` beside it in the header.
    """
    if not isinstance(program, Program):
        versions = _most_general(program)
    elif may_store_sizes(program):
        versions = [serialized(program)]
    else:
        # Outputs that differ from the other ops in this would be saved as cut off from them.
        with using(grad_enabled=any(op.differentiable for op in program.block.ops[-1:])):
            versions = _most_general(lambda: copy_program(program))
    return file_content(versions, with_checksum, notes), versions[0].weights


def _most_general(build: Build) -> list[SerializedProgram]:
    attempts = (_attempt(build, frees) for frees in _FREEDOMS)
    first = next(attempts)
    if first and not first[0].own_ops:
        return first
    as_declared = _versions(build, None)  # if the model is at fault, this says so
    for versions in itertools.chain([first], attempts):
        if versions and versions[0].own_ops <= as_declared[0].own_ops:  # Paddle must not lose it
            return versions
    return as_declared


def _attempt(build: Build, frees: Frees) -> list[SerializedProgram] | None:
    try:
        return _versions(build, frees)
    except Exception:
        return None


def _versions(build: Build, frees: Frees | None) -> list[SerializedProgram]:
    assumptions = Assumptions(frees=frees)
    with assumptions.active():
        program = build()
    if assumptions.freed:  # unknown sizes hide the mistakes that known ones show
        inputs, declared = program.inputs().items(), assumptions.declared
        copy_program(program, {name: x.meta._replace(shape=declared[name]) for name, x in inputs})
    main = serialized(program, assumptions)
    variants = _variants(build, frees, assumptions.choices)
    return [main, *(variant for variant in variants if _can_join(variant, main))]


def _variants(build: Build, frees: Frees | None, choices: int) -> Iterator[SerializedProgram]:
    """Yield the traces that answer some questions otherwise, those that differ least first."""
    pending = collections.deque[tuple[int, ...]]((number,) for number in range(choices))
    for _ in range(_MAX_VARIANTS):
        if not pending:
            return
        flipped = pending.popleft()
        assumptions = Assumptions(frees=frees, flipped=flipped)
        with contextlib.suppress(Exception):  # the model fails for such inputs, or is refused them
            with assumptions.active():
                program = build()
            yield serialized(program, assumptions)
        pending += [(*flipped, later) for later in range(flipped[-1] + 1, assumptions.choices)]


def _can_join(variant: SerializedProgram, main: SerializedProgram) -> bool:
    """Paddle reads the weights by the names that the main program has."""
    has_weights = all(main.weights.get(name) is x for name, x in variant.weights.items())
    return has_weights and variant.ends == main.ends
