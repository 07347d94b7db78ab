"""One parameter's step as a pure function: clipping, weight decay and then the rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.jit import Jit, jit
from piragua._src.dispatch.updates import Update
from piragua._src.ops.basic import as_type, reshape, widened
from piragua._src.optimizer.clip import Limit

Rule = Callable[..., tuple[Tensor, ...]]
_NO_LIMIT = Limit(lambda grad: grad, (), ())


def update_by(
    rule: Rule,
    targets: Sequence[Tensor],
    has_copy: bool,
    grad: Tensor,
    rate: Tensor,
    settings: Mapping[str, Any],
    *,
    limit: Limit | None,
    grad_factor: Any,
    decay: tuple[Callable[[Tensor], Tensor], float] | None,
    rate_factor: Any,
) -> Update:
    """Return the update of `targets`, which are a value and then its accumulators.

    With `has_copy` the value is a master, and the last target is its parameter. `decay` is a
    penalty's derivative and its coefficient. Floats stay in plain tuples, so that generated code
    takes them at run time.
    """
    function, limiting, bounds = limit or _NO_LIMIT
    tensors, numbers = [*targets, grad, rate, *limiting], [grad_factor, rate_factor]
    numbers += settings.values()
    for position, number in enumerate(numbers):
        if isinstance(number, Tensor):
            tensors.append(number)
            numbers[position] = Tensor
    form = rule, len(targets) - has_copy, has_copy, function, len(limiting), tuple(settings)
    arguments = form, bounds, decay, tuple(numbers)
    return Update(_jitted(len(targets)), tensors, arguments, not settings.get("lazy_mode"))


def _advanced(*args: Any) -> tuple[Tensor, ...]:
    """Return the next values of the targets, from the tensors and settings of `update_by`."""
    *tensors, (rule, count, has_copy, limit, limiting, names), bounds, decay, numbers = args
    targets = tensors[: count + has_copy]
    grad, rate, *rest = tensors[len(targets) :]
    value, *accumulators = map(widened, targets[:count])
    given = (reshape(as_type(x, value.dtype), ()) for x in rest[limiting:])
    grad_factor, rate_factor, *settings = (next(given) if x is Tensor else x for x in numbers)
    grad = _times(as_type(limit(grad, *rest[:limiting], *bounds), value.dtype), grad_factor)
    if decay is not None:
        derivative, coefficient = decay
        grad = grad + coefficient * derivative(value)
    rate = _times(as_type(rate, value.dtype), rate_factor)
    results = rule(value, grad, rate, *accumulators, **dict(zip(names, settings, strict=True)))
    results += results[:1] * has_copy
    return tuple(as_type(x, target.dtype) for x, target in zip(results, targets, strict=True))


def _times(x: Tensor, factor: Any) -> Tensor:
    return x * factor if isinstance(factor, Tensor) or factor != 1 else x


@functools.cache
def _jitted(targets: int) -> Jit:
    return jit(_advanced, donate=targets)
