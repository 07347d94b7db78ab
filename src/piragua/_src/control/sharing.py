"""Loop variables that are at times the same tensor as another variable or an outer tensor.

In Python the first iteration writes to the very tensor that the loop was given, and a body may swap
its variables or hand back an outer tensor. A Program has values, so it carries a flag for each pair
that may be one tensor, and repeats a write to one of them on the other while the flag holds.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.modes import Partners
from piragua._src.ir.program import Block

# The number of a variable, and that of another or else an outer tensor.
Pair: TypeAlias = "tuple[int, int | Tensor]"


class Iteration(NamedTuple):
    """What one tracing of a loop's body did."""

    variables: Sequence[Any]
    given: Sequence[Any]  # the variables for the next iteration
    read: Collection[Tensor]  # the inputs that it also reached by themselves, not as variables
    written: Collection[Tensor]


def tensors_of(pair: Pair, variables: Sequence[Any]) -> tuple[Any, Any]:
    """Return the two of a pair, given what the variables are."""
    first, second = pair
    return variables[first], variables[second] if isinstance(second, int) else second


def is_same(a: Any, b: Any, partners: Partners) -> Tensor | bool:
    """Tell whether eager code would have one tensor for `a` and `b`."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return False
    return a is b or partners.get(a, {}).get(b, False)


def with_pairs(partners: Partners, flags: Iterable[tuple[Sequence[Tensor], Tensor]]) -> Partners:
    """Return `partners` with more pairs, each given with its flag."""
    longer = {tensor: dict(others) for tensor, others in partners.items()}
    for (a, b), flag in flags:
        longer.setdefault(a, {})[b] = longer.setdefault(b, {})[a] = flag
    return longer


def pairs_for(
    inputs: Sequence[Any], iteration: Iteration, outside: Block, partners: Partners
) -> list[Pair]:
    """Return the pairs that need a flag: those that a write concerns, and those that become one."""
    numbers = {x: index for index, x in enumerate(iteration.variables) if isinstance(x, Tensor)}
    possible = [*_possible(inputs, iteration, numbers, outside, partners)]
    by_tensors = {frozenset(tensors_of(pair, iteration.variables)): pair for pair in possible}
    needed: dict[frozenset[Tensor], Pair] = {}
    for key, pair in by_tensors.items():
        index, other = pair
        # A variable that is its input on every iteration can simply stand in for that.
        is_input = iteration.given[index] is iteration.variables[index] and other is inputs[index]
        is_alone = is_input and sum(not key.isdisjoint(x) for x in by_tensors) == 1
        if key.isdisjoint(iteration.written) or (is_alone and other not in iteration.read):
            continue
        while key in by_tensors and key not in needed:
            needed[key] = by_tensors[key]
            sources = tensors_of(needed[key], iteration.given)
            key = frozenset(x for x in sources if isinstance(x, Tensor))
    return list(needed.values())


def _possible(
    inputs: Sequence[Any],
    iteration: Iteration,
    numbers: dict[Tensor, int],
    outside: Block,
    partners: Partners,
) -> Iterator[Pair]:
    """Yield the pairs that may be one tensor at the start of some iteration."""
    held: dict[int, dict[Tensor, None]] = {}  # the tensors that each variable can come to be
    for index in numbers.values():
        held[index], source, seen = {}, index, set()
        while source not in seen:
            seen.add(source)
            for x in (inputs[source], iteration.given[source]):
                if isinstance(x, Tensor) and x not in numbers:
                    held[index] |= dict.fromkeys([x, *partners.get(x, ())])
            if isinstance(iteration.given[source], Tensor):
                source = numbers.get(iteration.given[source], source)
        # A number that the loop made a tensor is known by its first variable.
        held[index] |= dict.fromkeys(iteration.variables[n] for n in seen)
    for a, b in itertools.combinations(held, 2):
        if not held[a].keys().isdisjoint(held[b]):
            yield a, b
    for index, tensors in held.items():
        outer = (x for x in tensors if not isinstance(x, Symbolic) or outside.sees(x._value))
        yield from ((index, x) for x in outer)
