"""The steps of a Model that are not plain calls: copies, loops and branches over its variables.

Like a `Step`, each can `run`, and has a `location` and the `targets` that it writes.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from piragua._src.control import branch, loop
from piragua._src.control.scan import scan
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import number_in
from piragua._src.formats.model import FileVariable, Scope, run_steps, value_in
from piragua._src.ops.basic import reshape

_UNDEFINED = 1.77113e27  # what Paddle's `to_static` puts in a variable that has no value yet


def _held(scope: Scope, variable: FileVariable) -> Any:
    """Return the value of a variable, or None if it has none."""
    number = number_in(value := scope.get(variable))
    is_undefined = isinstance(number, float) and math.isclose(number, _UNDEFINED, rel_tol=1e-6)
    return None if is_undefined else value


class CopyStep(NamedTuple):
    """Assigns several variables at once. One that is unset may be copied."""

    targets: Sequence[FileVariable]
    sources: Sequence[FileVariable]
    location: str

    def run(self, scope: Scope) -> None:
        """Make the assignments."""
        scope.update(zip(self.targets, [scope.get(x) for x in self.sources], strict=True))


class UnpackStep(NamedTuple):
    """Assigns the items of a list. Results that only Paddle's gradients need are never made."""

    targets: Sequence[FileVariable]
    source: FileVariable
    location: str

    def run(self, scope: Scope) -> None:
        """Make the assignments, if the list is there."""
        items = scope.get(self.source)
        if items is not None and len(items) != len(self.targets):
            raise ValueError(f"the op gives {len(items)} results, not {len(self.targets)}")
        scope.update(zip(self.targets, items or (), strict=False))


def _is_zero(value: Any) -> bool:
    number = number_in(value)
    return isinstance(number, (int, float)) and number == 0 and math.copysign(1, number) > 0


def written_outside(steps: Iterable[Any], is_local: Any) -> list[FileVariable]:
    """Return the variables that `steps` write and that are not their block's own."""
    return [*{x: None for step in steps for x in step.targets if not is_local(x)}]


class LoopStep(NamedTuple):
    """Runs `body` while `condition`, which the body assigns, is true."""

    condition: FileVariable
    body: Sequence[Any]
    targets: Sequence[FileVariable]  # what the body writes that outlives an iteration
    location: str
    unread: Collection[FileVariable] = ()  # those of `targets` that the body never reads

    def run(self, scope: Scope) -> None:
        """Trace the loop."""

        def iteration(*values: Any) -> list[Any]:
            inner = collections.ChainMap(dict(zip(self.targets, values, strict=True)), scope)
            run_steps(self.body, inner)
            return [value_in(inner, self.condition), *map(inner.get, self.targets)]

        first = [self._first(scope, variable) for variable in self.targets]
        last = loop(value_in(scope, self.condition), first, iteration)
        scope.update(zip(self.targets, last, strict=True))

    def _first(self, scope: Scope, variable: FileVariable) -> Any:
        """Paddle starts a variable that the body defines with a 0, at times of the wrong dtype."""
        value = _held(scope, variable)
        is_placeholder = variable in self.unread and _is_zero(value) and value.ndim == 0
        return None if is_placeholder else value


class BranchStep(NamedTuple):
    """Runs one of two lists of steps."""

    condition: FileVariable
    if_true: Sequence[Any]
    if_false: Sequence[Any]
    targets: Sequence[FileVariable]  # what either writes that outlives it
    location: str

    def run(self, scope: Scope) -> None:
        """Trace the branch."""

        def side(steps: Sequence[Any]) -> list[Any]:
            inner = collections.ChainMap({}, scope)
            run_steps(steps, inner)
            return [_held(inner, variable) for variable in self.targets]

        condition = value_in(scope, self.condition)
        last = branch(condition, lambda: side(self.if_true), lambda: side(self.if_false))
        scope.update(zip(self.targets, last, strict=True))


class Recurrence(NamedTuple):
    """Runs `body` over time. In it, the names of `inputs` and `targets` stand for one step."""

    inputs: Sequence[FileVariable]
    firsts: Sequence[FileVariable]
    before: Sequence[FileVariable]  # the states, as a step finds them
    after: Sequence[FileVariable]  # and as it leaves them
    targets: Sequence[FileVariable]
    body: Sequence[Any]
    is_reverse: bool
    location: str

    def run(self, scope: Scope) -> None:
        """Trace the loop."""

        def cell(now: list[Tensor], states: list[Tensor]) -> Any:
            given = zip([*self.inputs, *self.before], now + states, strict=True)
            inner = collections.ChainMap(dict(given), scope)
            run_steps(self.body, inner)
            return tuple([value_in(inner, x) for x in kind] for kind in (self.targets, self.after))

        inputs, firsts = ([value_in(scope, x) for x in kind] for kind in (self.inputs, self.firsts))
        stacked, _ = scan(cell, inputs, firsts, None, self.is_reverse)
        scope.update(zip(self.targets, stacked, strict=True))


class SelectStep(NamedTuple):
    """Assigns the variable that an integer chooses. The others may be unset."""

    targets: Sequence[FileVariable]  # only one
    choices: Sequence[FileVariable]
    selector: FileVariable
    location: str

    def run(self, scope: Scope) -> None:
        """Trace the choice."""
        index: Tensor = reshape(value_in(scope, self.selector), ())
        chosen, *others = [_held(scope, variable) for variable in self.choices]
        for number, other in enumerate(others, 1):
            (chosen,) = branch(index == number, lambda x=other: [x], lambda x=chosen: [x])
        scope[self.targets[0]] = chosen
