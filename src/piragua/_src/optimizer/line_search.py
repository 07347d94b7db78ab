"""Finding a step that meets the strong Wolfe conditions: bracket one, then narrow the bracket."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from piragua._src.dispatch import Tensor

_DECREASE, _FLATNESS = 1e-4, 0.9  # the constants of the two conditions
MAX_TRIALS = 25
_SMALLEST_MOVE = 1e-9


class Point(NamedTuple):
    """The loss at some step along a line, and its derivative along that line."""

    step: float
    loss: float
    derivative: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Return the step from `low` to `high` at which the cubic through two points is least."""
    left, right = sorted((a, b), key=lambda point: point.step)
    width = right.step - left.step
    try:
        bend = left.derivative + right.derivative - 3 * (right.loss - left.loss) / width
        root = math.sqrt(bend * bend - left.derivative * right.derivative)
        back = (right.derivative + root - bend) / (right.derivative - left.derivative + 2 * root)
    except (ValueError, ZeroDivisionError):  # it has no minimum
        back = math.nan
    return (low + high) / 2 if math.isnan(back) else min(max(right.step - width * back, low), high)


def strong_wolfe(probe: Callable[[float], Point], start: Point, step: float, reach: float) -> Point:
    """Return a good point, trying `step` first. `reach` is how far a step of 1 moves a weight."""

    def is_too_high(point: Point) -> bool:  # so is NaN
        return not point.loss <= start.loss + _DECREASE * point.step * start.derivative

    def is_flat(point: Point) -> bool:
        return abs(point.derivative) <= -_FLATNESS * start.derivative

    trials, before, point = 0, start, probe(step)
    while not (is_too_high(point) or (trials > 1 and point.loss >= before.loss)):
        if is_flat(point) or trials == MAX_TRIALS:
            return point
        if point.derivative >= 0:
            break
        least = point.step + 0.01 * (point.step - before.step)
        before, point = point, probe(_cubic_minimum(before, point, least, 10 * point.step))
        trials += 1

    best, other = (point, before) if point.loss < before.loss else (before, point)
    was_near_end = False
    for _ in range(trials, MAX_TRIALS):
        low, high = sorted((best.step, other.step))
        if (high - low) * reach < _SMALLEST_MOVE:
            break
        step, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        inside = min(max(step, low + margin), high - margin)
        # A trial near an end hardly narrows the bracket, so it is not allowed twice in a row.
        if was_near_end or not low < step < high:
            step = inside
        was_near_end = step != inside
        point = probe(step)
        if is_too_high(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif is_flat(point):
            return point
        else:
            has_passed_minimum = point.derivative * (other.step - best.step) >= 0
            best, other = point, best if has_passed_minimum else other
    return best
