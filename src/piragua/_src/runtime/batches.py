"""Runs many plans in one native call. Each writes its outputs over arrays that exist already.

A batch is a table of steps, so it compiles nothing, however many there are.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from piragua._src.codegen import pool
from piragua._src.dispatch import Array, wrap
from piragua._src.runtime import arena, tables
from piragua._src.runtime.executable import Executable
from piragua._src.runtime.plan import Plan


class UpdateStep:
    """A plan for arrays of certain shapes and strides, as a row that `driver.execute_steps` reads.

    Its inputs are those of a call, followed by `constants`. `picks` chooses the plan's arrays
    among them. Nothing in it changes, so any number of batches and threads may share it.
    """

    def __init__(
        self, plan: Plan, registers: Array, picks: Sequence[int], constants: Sequence[Array]
    ) -> None:
        self._plan = plan  # the row holds addresses in it
        self._row = np.array([len(registers), plan.data.fault, *registers, *picks], np.int64)
        self.address = self._row.ctypes.data
        self.constants = tuple(constants)
        self.arena_size = int(registers[plan.data.arena_size])
        self.words = len(registers) + plan.data.max_arguments


def step_of(
    executable: Executable, arrays: Sequence[Array], constants: Sequence[Array]
) -> UpdateStep | None:
    """Return the step that writes each output over the input of its number, if there can be one."""
    wiring, inputs = executable.wiring, [*arrays, *constants]
    if wiring is None or wiring.parameters:
        return None
    operands = [inputs[number] for number in wiring.operands]
    for plan in wiring.segment.plans_for([*map(wrap, operands)]):
        if measured := plan.measured(operands):
            break
    else:
        return None
    registers, forms = measured
    targets: dict[int, int] = {}  # by the number of the plan's output
    for target, source in enumerate(wiring.outputs):
        output = source - wiring.first_result
        if source != target and (output < 0 or targets.setdefault(output, target) != target):
            return None
    picks = list(wiring.operands)
    for output, form in enumerate(forms):
        target = targets[output]
        if isinstance(form, int):
            fits = wiring.operands[form] == target
        else:
            fits = target not in wiring.operands and _has_form(inputs[target], *form[:3])
            picks.append(target)
        if not fits:
            return None
    return UpdateStep(plan, registers, picks, constants)


def _has_form(
    array: Array, shape: tuple[int, ...], dtype: np.dtype[np.generic], strides: tuple[int, ...]
) -> bool:
    axes = zip(shape, strides, array.strides, strict=False)
    is_laid_out = all(length == 1 or wanted == given for length, wanted, given in axes)
    return (array.shape, array.dtype) == (shape, dtype) and is_laid_out


class Batch:
    """Steps and their arrays, which the caller has checked."""

    def __init__(self) -> None:
        self._steps: list[UpdateStep] = []
        self._table: list[int] = []  # for each step, its row and the number of its first array
        self._arrays: list[Array] = []

    def add(self, step: UpdateStep, arrays: Sequence[Array]) -> None:
        """Have `step` run after those so far."""
        self._steps.append(step)
        self._table += step.address, len(self._arrays)
        self._arrays += arrays
        self._arrays += step.constants

    def run(self) -> None:
        """Run the steps, without a pause for signals."""
        steps, shared = set(self._steps), pool.shared()
        memory = arena.take(max(map(operator.attrgetter("arena_size"), steps)))
        header = np.zeros(tables.HEADER, np.int64)
        header[tables.ARENA], header[tables.THREADS] = memory.address, shared.threads(None)
        header[tables.POOL], header[tables.SHARE] = shared.address, shared.share
        registers = np.empty(max(step.words for step in steps), np.int64)
        table = np.array(self._table, np.int64)
        is_done = tables.execute_steps(table, header, registers, tuple(self._arrays))
        arena.keep(memory)
        if not is_done:
            raise RuntimeError("an update met an index or a value that it cannot use")
