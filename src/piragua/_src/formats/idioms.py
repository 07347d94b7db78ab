"""Finds the runs of a file's ops that stand for one of ours, which Paddle has no op for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import number_in
from piragua._src.formats.model import FileVariable, Step
from piragua._src.ops.arithmetic import subtract
from piragua._src.ops.special import gammainc, gammaincc


def with_idioms(steps: Sequence[Any]) -> Iterator[Any]:
    """Yield the steps of a block. The last step of an idiom is replaced by one that knows it."""
    upper_gammas: dict[FileVariable, Step] = {}  # those whose operands and result still stand
    for step in steps:
        function = step.function if isinstance(step, Step) else None
        if function is subtract and step.args[1] in upper_gammas:
            operands = upper_gammas[step.args[1]].args
            step = step._replace(function=_one_less_gammaincc, args=[*step.args, *operands])
        if function is gammaincc:
            upper_gammas |= dict.fromkeys(step.targets, step)
        for result, maker in list(upper_gammas.items()):
            changed = set(step.targets)
            if not changed.isdisjoint(maker.args) or (result in changed and maker is not step):
                del upper_gammas[result]
        yield step


def _one_less_gammaincc(one: Tensor, upper: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Files spell `gammainc` as `1 - gammaincc`, which would lose its small values."""
    number = number_in(one)
    is_one = not isinstance(number, Tensor) and number == 1
    if is_one and one.ndim == 0 and one.dtype is upper.dtype:
        return gammainc(x, y)
    return subtract(one, upper)
