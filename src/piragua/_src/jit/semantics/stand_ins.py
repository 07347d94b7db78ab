"""Python's built-in functions, for the tensors of a Program and with what they read journaled."""

from __future__ import annotations

import functools
import itertools
import math
import os
import sys
from collections.abc import Callable
from typing import Any

from piragua._src import control
from piragua._src.core import dtypes
from piragua._src.core.readings import computed, fixed
from piragua._src.dispatch import Symbolic, Tensor, public
from piragua._src.jit.modes import current
from piragua._src.jit.semantics import accesses, effects, flow, numbers, sequences
from piragua._src.jit.semantics.accesses import (
    attribute,
    attributes,
    class_of,
    iterated,
    measured,
    used,
)
from piragua._src.jit.watching.slots import MISSING
from piragua._src.ops.basic import as_type
from piragua._src.ops.exponential import exp, log, sqrt
from piragua._src.ops.joining import stack
from piragua._src.ops.rounding import ceil, floor
from piragua._src.ops.slicing import concat
from piragua._src.tensor.limits import is_tensor


def _joining(function: Callable[..., Tensor], use_stack: bool) -> Callable[..., Tensor]:
    @public
    def join_array(x: list[Any], axis: int = 0) -> Tensor:
        return control.tensor_array_to_tensor(x[0].array, axis, use_stack)[0]

    def join(*args: Any, **kwargs: Any) -> Tensor:
        is_array = any(map(sequences.grown, [*args, *kwargs.values()]))
        if not is_array:
            used([*args, *kwargs.values()])
        args, kwargs = numbers.without_roles(args), numbers.without_roles(kwargs)
        return (join_array if is_array else function)(*args, **kwargs)

    return join


def _extreme(builtin: Callable[..., Any], beats: str) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        return flow.choose(flow.compare(beats, other, best), lambda: other, lambda: best)

    def extreme(*args: Any, **options: Any) -> Any:
        used((args, options))
        items = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
        if options or len(items) < 2 or not any(isinstance(item, Tensor) for item in items):
            return builtin(*args, **options)
        return functools.reduce(better, items)

    return extreme


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if array := sequences.grown(iterated(iterable, is_loop=True)):
        return start + control.tensor_array_to_tensor(array.array, 0, True)[0].sum(0)
    return _folded(sum, "add", iterable, start)


def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    return _folded(
        lambda rest, start: math.prod(rest, start=start), "mul", iterated(iterable), start
    )


def _folded(builtin: Callable[[Any, Any], Any], name: str, iterable: Any, start: Any) -> Any:
    """Leave plain numbers to Python, which adds floats with more care than `+` does."""
    numbers_first: list[float] = []

    def total() -> Any:
        if all(isinstance(x, int) for x in numbers_first) or not isinstance(start, (int, float)):
            return builtin(numbers_first, start)
        return computed(lambda first, *others: builtin(others, first), start, *numbers_first)

    rest = iter(iterable)
    for item in rest:
        if not isinstance(item, (int, float)):
            first = total()
            apply = functools.partial(accesses.operation, name)
            return functools.reduce(apply, itertools.chain([item], rest), first)
        numbers_first.append(item)
    return total()


def _abs(value: Any) -> Any:
    return numbers.applied(abs, used(value))


def _quantifier(decisive: bool) -> Callable[[Any], Any]:
    """Return `any` for True and `all` for False."""

    def quantify(iterable: Any) -> Any:
        truths = map(flow.truth, map(measured, iterated(iterable)))
        result = next((item for item in truths if item is not (not decisive)), not decisive)
        if not isinstance(result, Tensor):
            return result
        with flow.speculating():  # Python might have stopped by now
            for item in truths:
                if item is decisive:
                    return decisive
                result = result | item if decisive else result & item
        return numbers.number(result)

    return quantify


def _mathematical(
    function: Callable[..., Any], op: Callable[[Tensor], Tensor], gives_int: bool = False
) -> Callable[..., Any]:
    """Return a function of `math` that also takes a tensor of a Program."""

    def call(x: Any, *rest: Any) -> Any:
        if rest or not isinstance(x, Symbolic):
            return computed(function, used(x), *rest)
        result = op(numbers.item(x, float))
        return numbers.number(as_type(result, dtypes.int64) if gives_int else result)

    return call


def _over_items(function: Callable[..., Any], is_loop: bool = True) -> Callable[..., Any]:
    """Return a function that goes through its arguments, and does not look into their items."""
    return lambda *args, **options: function(*(iterated(x, is_loop) for x in args), **options)


def _getattr(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return attribute(owner, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


def _hasattr(owner: Any, name: str, /) -> bool:
    try:
        attribute(owner, name)
    except AttributeError:
        return False
    return True


def _is_tensor(x: Any) -> bool:
    return _isinstance(x, Tensor)


def _of_members(kind: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda members=(), /: kind(map(accesses.hashed, iterated(members)))


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if type(flow.defined(value)) is Symbolic:
        return issubclass(class_of(value), kinds)
    if tracing := current():
        tracing.journal.read_class(value)
    return isinstance(value, kinds)


def _type(*args: Any, **options: Any) -> Any:
    if len(args) != 1:
        return type(*used(args), **options)
    if tracing := current():
        tracing.journal.read_class(args[0])
        tracing.journal.outermost().know(type(args[0]))
    return class_of(flow.defined(args[0]))


def _id(value: Any, /) -> int:
    if type(value) is Symbolic and (tracing := current()):
        tracing.decline("it takes the id of a tensor")
    return id(fixed(accesses.identified(value)))


def _print(*values: Any, **options: Any) -> None:
    effects.print_(*used(accesses.identified(values)), **options)  # the text may have an address


def _vars(*owner: Any) -> Any:
    return attribute(owner[0], "__dict__") if owner else sys._getframe(1).f_locals


def _getenv(key: str, default: Any = None) -> Any:
    return used(attribute(os, "environ")).get(key, default)


_STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {
    len: lambda value, /: sequences.len_(measured(value)),
    range: sequences.range_,
    enumerate: _over_items(sequences.enumerate_),
    reversed: _over_items(sequences.reversed_),
    zip: _over_items(sequences.zip_),
    list: _over_items(sequences.list_),
    tuple: _over_items(tuple, is_loop=False),
    print: _print,
    set: _of_members(set),
    frozenset: _of_members(frozenset),
    hash: lambda value, /: hash(accesses.hashed(value)),
    sum: _sum,
    math.prod: _product,
    is_tensor: _is_tensor,
    abs: _abs,
    any: _quantifier(True),
    all: _quantifier(False),
    max: _extreme(max, "Gt"),
    min: _extreme(min, "Lt"),
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: lambda owner, name, value, /: attributes(owner).__setitem__(name, value),
    delattr: lambda owner, name, /: attributes(owner).__delitem__(name),
    isinstance: _isinstance,
    callable: callable,
    type: _type,
    id: _id,
    vars: _vars,
    # These read the frame of their caller.
    globals: globals,
    locals: locals,
    super: super,
    os.getenv: _getenv,
    math.ceil: _mathematical(math.ceil, ceil, gives_int=True),
    math.floor: _mathematical(math.floor, floor, gives_int=True),
    math.sqrt: _mathematical(math.sqrt, sqrt),
    math.exp: _mathematical(math.exp, exp),
    math.log: _mathematical(math.log, log),
    concat.function: _joining(concat, use_stack=False),
    stack: _joining(stack, use_stack=True),
}
BY_ID = {id(function): stand_in for function, stand_in in _STAND_INS.items()}
