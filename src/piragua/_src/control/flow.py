"""Control flow as users write it: over nested lists, tuples and dicts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.control.regions import branch, loop
from piragua._src.control.values import as_tensor, is_data
from piragua._src.core.errors import ArgumentError, DTypeError, require_type
from piragua._src.core.trees import leaves, with_leaves
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state

Branch = Callable[[], Any]


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and return them."""
    _check_callable("while_loop", cond=cond, body=body)
    require_type(loop_vars, (list, tuple), "while_loop: loop_vars must be a list")
    if not loop_vars:
        raise ValueError("while_loop: loop_vars is empty")
    variables = list(loop_vars)

    def advance(current: Sequence[Any]) -> list[Any]:
        given = body(*current)
        given = list(given) if isinstance(given, (list, tuple)) else [given]
        if len(given) != len(current):
            raise ValueError(f"while_loop: body returns {len(given)} values, not {len(current)}")
        return given

    def eager_step(*current: Any) -> list[Any]:
        given = advance(current)
        return [cond(*given), *given]

    def traced_step(*flat: Any) -> list[Any]:
        given = advance(with_leaves(variables, flat))
        flat_given = leaves_like(variables, given, "while_loop: loop_vars and what body returns")
        return [cond(*given), *flat_given]

    if state.tracer is None:  # an eager tensor array is a list, so the structure may change
        return loop(cond(*variables), variables, eager_step)
    return with_leaves(variables, loop(cond(*variables), leaves(variables), traced_step))


def cond(
    pred: Any,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
    return_names: Any = None,
) -> Any:
    """Return `true_fn()` if `pred` holds, else `false_fn()`. Only that one runs."""
    true_fn, false_fn = (_nothing if given is None else given for given in (true_fn, false_fn))
    _check_callable("cond", true_fn=true_fn, false_fn=false_fn)
    trees: list[Any] = []

    def flat(function: Branch) -> list[Any]:
        trees.append(function())
        if (trees[0] is None) != (trees[-1] is None):
            raise ValueError("cond: one branch returns None and the other does not")
        return leaves_like(trees[0], trees[-1], "cond: the results of true_fn and false_fn")

    if isinstance(pred, Tensor) and pred.dtype.kind != "b":
        pred = pred != 0
    results = branch(pred, functools.partial(flat, true_fn), functools.partial(flat, false_fn))
    return trees[0] if len(trees) == 1 else with_leaves(trees[0], results)


def case(
    pred_fn_pairs: Sequence[tuple[Any, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """Call the function of the first true predicate, else `default`, else the last function."""
    if not isinstance(pred_fn_pairs, (list, tuple)) or not all(map(_is_pair, pred_fn_pairs)):
        raise ArgumentError("case: pred_fn_pairs must be a list of (predicate, function) tuples")
    pairs = list(pred_fn_pairs)
    if default is None:
        if not pairs:
            raise ValueError("case: there is no function to call")
        default = pairs.pop()[1]
    _check_callable("case", default=default)
    for pred, function in reversed(pairs):
        default = functools.partial(cond, pred, function, default)
    return default()


def switch_case(
    branch_index: Any, branch_fns: Any, default: Branch | None = None, name: str | None = None
) -> Any:
    """Call the function numbered `branch_index`, else `default`, else the highest numbered."""
    if not is_data(branch_index) or as_tensor(branch_index).dtype.kind not in "iu":
        raise DTypeError("switch_case: branch_index must be an integer Tensor")
    if not isinstance(branch_fns, (list, tuple, dict)):
        raise ArgumentError("switch_case: branch_fns must be a list or a dict")
    pairs = list(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns)
    if all(map(callable, pairs)):
        pairs = list(enumerate(pairs))
    if not all(_is_pair(pair) and isinstance(pair[0], int) for pair in pairs):
        raise ArgumentError("switch_case: branch_fns must hold functions, or (int, function) pairs")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("switch_case: two branches have the same number")
    return case([(branch_index == number, function) for number, function in sorted(pairs)], default)


def _nothing() -> None:
    return None


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, tuple) and len(pair) == 2 and callable(pair[1])


def _check_callable(user: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ArgumentError(f"{user}: {name} must be callable, not {type(function).__name__}")


def leaves_like(model: Any, tree: Any, subject: str) -> list[Any]:
    """Return the leaves of `tree` in the order that those of `model` have."""
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        pairs = [(item, tree[key]) for key, item in model.items()]
    elif all(isinstance(x, (list, tuple)) for x in (model, tree)) and len(model) == len(tree):
        pairs = list(zip(model, tree, strict=True))
    elif any(isinstance(x, (list, tuple, dict)) for x in (model, tree)):
        raise ArgumentError(f"{subject} are not nested alike")
    else:
        return [tree]
    return [leaf for pair in pairs for leaf in leaves_like(*pair, subject)]
