"""What every layer of Paddle 1 does around its ops."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from piragua._src.compat.fluid.modes import guess_mode
from piragua._src.compat.fluid.recording import deferred, tensors_in, with_tensors
from piragua._src.compat.legacy_ops import run_op
from piragua._src.core import sizes
from piragua._src.core.dtypes import as_dtype
from piragua._src.core.meta import Layout
from piragua._src.core.names import unique_name
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state
from piragua._src.formats.table import ROWS
from piragua._src.ops.basic import assign, meta_of, reshape
from piragua._src.ops.lod import without_lod
from piragua._src.static.builder import owner_of
from piragua._src.static.program import Program

_VERSION = 1_008_005
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _finished(x: Any, operands: Sequence[Tensor]) -> Any:
    """Give a result an axis, as each has in Paddle 1, and make it a variable of its own."""
    if not isinstance(x, Tensor) or x.meta.layout is not Layout.DENSE:
        return x
    if not x.ndim:
        return reshape(x, (1,))
    if isinstance(x, Symbolic):
        is_old = any(x._value is getattr(y, "_value", None) for y in operands)
    else:
        is_old = any(x is y for y in operands)
    return assign(x) if is_old else x


def named(results: Result, kind: str) -> Result:
    """Give results names by their order. Scripts build twice, and fetch by the same names."""
    if state.tracer is not None and state.tracer.is_static_mode and state.tracer.scope is None:
        for tensor in tensors_in(results):
            tensor.name = unique_name(f"{kind}.tmp")
    return results


def adopted(tree: Any) -> Any:
    """Return `tree` with the copies of its variables, if a clone is being built."""
    program = owner_of(state.tracer.block) if state.tracer else None
    if program is None or not program._copies:
        return tree
    copies = program._copies
    return tree_map(lambda x: copies.get(x._value, x) if isinstance(x, Symbolic) else x, tree)


def adopting(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a function that makes parameters take the variables that a clone was made from."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        return named(function(*adopted(args), **adopted(kwargs)), function.__name__)

    return call


def layer(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a layer of a function that neither makes a parameter nor writes to a tensor."""
    is_op = function.__name__ == "outputs"

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = adopted((args, kwargs))
        given = tensors_in([args, kwargs])
        guess_mode(bool(given))
        if state.tracer is None:
            return tree_map(lambda x: _finished(x, given), function(*args, **kwargs))
        shapes = with_tensors([args, kwargs], given)  # a copy, as the script may change its lists

        def on(tensors: Sequence[Tensor]) -> Any:
            positional, keywords = with_tensors(shapes, tensors)
            return tree_map(lambda x: _finished(x, tensors), function(*positional, **keywords))

        return named(deferred(on, given), args[0] if is_op else function.__name__)

    return call


@layer
def outputs(kind: str, /, **given: Any) -> dict[str, Any]:
    """Return a legacy op's results by slot, for slots and attributes. None leaves one out."""
    known = ROWS[kind].attrs
    given = {key: x for key, x in given.items() if x is not None}
    for key in given.keys() & {"Y", "y"} if kind.startswith("elementwise_") else ():
        if meta_of(given[key], f"{kind}: y").lod:  # only the left operand passes its sequences on
            given[key] = without_lod(given[key])
    attrs = {key: x for key, x in given.items() if key in known or key not in ROWS[kind].slots}
    attrs |= {key: as_dtype(attrs[key]) for key in ("dtype", "out_dtype") if key in attrs}
    return run_op(kind, {key: x for key, x in given.items() if key not in attrs}, attrs, _VERSION)


def op(kind: str, /, **given: Any) -> Any:
    """Return the first result of a legacy op."""
    return outputs(kind, **given)[ROWS[kind].outputs[0].removesuffix("[]")]


def activated(x: Tensor, act: str | None) -> Tensor:
    """Return `x` after the op that `act` names, if it names one."""
    if act is None:
        return x
    if act not in ROWS:
        raise ValueError(f"there is no activation called {act!r}")
    return op(act, X=x)


def written(value: Tensor, target: Tensor | None) -> Tensor:
    """Return `value`, or `target` with that value if there is a target."""
    return value if target is None else overwrite(target, value)


_declared = weakref.WeakKeyDictionary[Program, dict[sizes.Symbol, int]]()


def declare_length(x: Symbolic, axis: int, length: int) -> None:
    """Note the length that a script declared for an axis of an input, which may have any."""
    symbol = sizes.as_symbol(x.meta.shape[axis])
    assert symbol is not None
    _declared.setdefault(owner_of(x._value.block), {})[symbol] = length


def declared_lengths(program: Program) -> set[int]:
    """Return the lengths that have been noted for a Program."""
    return set(_declared.get(program, {}).values())


def declared_shape(x: Tensor) -> list[int]:
    """Return the shape that `x` has if the inputs are as declared. What stays unknown is -1."""
    program = owner_of(x._value.block) if isinstance(x, Symbolic) else None
    known = _declared.get(program, {}) if program else {}
    value_of = sizes.Evaluator(known.__getitem__)
    return [value_of(n) if known.keys() >= set(sizes.symbols_in(n)) else -1 for n in x.meta.shape]


def per_axis(value: Any, count: int) -> Any:
    """Return a setting for each of `count` axes, given that or one for all."""
    return value if value is None or isinstance(value, (list, tuple, Tensor)) else [value] * count
