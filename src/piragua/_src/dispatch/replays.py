"""Repeats an eager call that comes to several kernels, such as `tile` or a product of two dtypes.

A replay has a thunk for each kernel, and none of the Python that lay between them. It serves calls
off the tape, and those whose arguments have gradients as the watched call's had.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import gpu
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Array, Edge, Tensor
from piragua._src.dispatch.thunks import Thunk

_MAX_CALLS = 32
_MAX_CONSTANT = 1 << 10  # elements
_MAX_HELD = 1 << 20  # elements of all results, which a replay holds until it ends


class Call(NamedTuple):
    """A kernel that has run. `make` gives what repeats it on its operands, if anything can."""

    operands: Sequence[Tensor]
    result: Tensor
    array: Array | None  # of the result, unless that is strided and so may take a copy
    edge: Edge | None  # of the result
    make: Callable[[], Thunk | None]


def make(calls: Sequence[Call], args: Sequence[object], answer: object) -> Thunk | None:
    """Return what gives `answer`, one tensor or several, for arguments like `args`."""
    results: Any = answer if type(answer) in (tuple, list) else (answer,)
    numbers = {id(x): n for n, x in enumerate(args) if isinstance(x, Tensor)}
    if len(calls) > _MAX_CALLS or not _tell_all(calls, [args[n] for n in numbers.values()]):
        return None
    calls = _between(calls, set(numbers), results)
    read = {id(x): x for call in calls for x in call.operands}
    made = {id(call.result) for call in calls}
    if not (results and made.issuperset(map(id, results)) and numbers.keys() <= read.keys()):
        return None  # a result is an argument, or a tensor's data were read as a setting
    constants = [x for key, x in read.items() if key not in numbers and key not in made]
    if any(x.meta.numel > _MAX_CONSTANT for x in constants):
        return None
    if len(calls) > 1 and sum(call.result.meta.numel for call in calls) > _MAX_HELD:
        return None
    values = [*constants, *(call.result for call in calls)]
    numbers |= {id(x): len(args) + n for n, x in enumerate(values)}
    steps = []
    for call in calls:
        if (step := call.make()) is None:
            return None
        steps.append((step, _picker([numbers[id(x)] for x in call.operands])))
    places = [numbers[id(x)] for x in results]
    if type(answer) is list:
        return _replay(args, constants, steps, lambda values: [values[n] for n in places])
    give = _picker(places) if type(answer) is tuple else operator.itemgetter(*places)
    return _replay(args, constants, steps, give)


def _between(calls: Sequence[Call], sources: set[int], results: Sequence[object]) -> list[Call]:
    """Return the calls that lead from the tensors with these ids to some results."""
    varying, needed, found = [], set(map(id, results)), []
    for call in calls:
        if not sources.isdisjoint(map(id, call.operands)):
            sources.add(id(call.result))
            varying.append(call)
    for call in reversed(varying):
        if id(call.result) in needed:
            needed.update(map(id, call.operands))
            found.append(call)
    return found[::-1]


def _tell_all(calls: Sequence[Call], given: Sequence[Any]) -> bool:
    """Tell whether the function has done nothing but these calls, and to make numbers for them."""
    known = {id(x): x for x in (*given, *(call.result for call in calls))}
    for x in (x for call in calls for x in call.operands if id(x) not in known):
        is_number = x.stop_gradient and not x.meta.shape and type(x._array) is np.ndarray
        if not is_number or any(np.may_share_memory(x._array, y._array) for y in known.values()):
            return False
    return all(map(_is_as_made, calls))


def _is_as_made(call: Call) -> bool:
    """Tell whether the function has left a result alone: writes are not among the calls."""
    result = call.result
    is_written = result._version is not None and result._version[0] > 0
    is_rebound = call.array is not None and call.array is not result._array
    is_taped_alike = result._edge is call.edge and result.stop_gradient == (call.edge is None)
    return is_taped_alike and not (is_written or is_rebound)


def _picker(places: Sequence[int]) -> Callable[[list[Any]], tuple[Any, ...]]:
    (first, *others) = places
    return operator.itemgetter(*places) if others else lambda values: (values[first],)


def _replay(
    examples: Sequence[Any],
    constants: Sequence[Tensor],
    steps: Sequence[tuple[Thunk, Callable[[list[Any]], tuple[Any, ...]]]],
    give: Callable[[list[Any]], Any],
) -> Thunk:
    tensors = [n for n, x in enumerate(examples) if isinstance(x, Tensor)]
    floats = [(n, x) for n, x in enumerate(examples) if type(x) is float]  # a key may lack these
    stops = [examples[n].stop_gradient or not state.grad_enabled for n in tensors]

    def replay(*args: Any) -> Any:
        if gpu.loaded or not state.tuned:
            return None
        if state.grad_enabled:
            given = [args[n].stop_gradient for n in tensors]
            if given != stops and not all(given):
                return None
        for n, number in floats:
            if args[n] != number or (not number and repr(args[n]) != repr(number)):
                return None
        values = [*args, *constants]
        for step, pick in steps:
            if (result := step(*pick(values))) is None:
                return None
            values.append(result)
        return give(values)

    return replay
