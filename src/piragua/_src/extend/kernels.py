"""A user's kernel for an op, a back end and a dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core.dtypes import as_dtype
from piragua._src.core.process_state import side_effect
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import OPS, Array, OpDef
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.opdef import Function, op_of

_BACKENDS = ("cpu",)


@side_effect
def register_kernel(op: Any, *, backend: str, dtype: Any) -> Callable[[Function], Function]:
    """Return a decorator that makes a function the kernel of `op` for one back end and dtype.

    `op` is a primitive op, or its name in a printed Program. The function takes the operands as
    read-only arrays and the attributes by keyword, and returns the result.
    """
    definition = OPS.get(op) if isinstance(op, str) else op_of(op)
    if definition is None:
        raise ValueError(
            f"register_kernel: {getattr(op, '__name__', op)!r} is not a primitive op; "
            "give the name that an op has in a printed Program, such as 'pd_op.matmul'"
        )
    if not (definition.kernels or definition.decompose) or definition.is_view:
        raise ValueError(f"register_kernel: {definition.name} computes nothing, so has no kernel")
    if backend not in _BACKENDS:
        raise ValueError(f"register_kernel: backend must be in {_BACKENDS}, not {backend!r}")
    served = as_dtype(dtype)
    definition.check_dtype("register_kernel: dtype", served)

    def declare(function: Function) -> Function:
        kernel = _guarded(definition, function)
        definition.register(Kernel(kernel, backend, dtypes={served}, is_from_user=True))
        return function

    return declare


def _guarded(op: OpDef[Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the rules of kernels for the user: none changes an operand, or returns a view of one."""
    count = len(op.operand_names)

    def kernel(*args: Any) -> Any:
        operands = tree_map(lambda x: x if x is None else _read_only(x), args[:count])
        answer = function(*operands, **dict(zip(op.attribute_names, args[count:], strict=True)))
        if any(result is None for result in (answer, *leaves(answer))):
            raise TypeError(f"{op.label}: the registered kernel returned None")
        return tree_map(np.array, answer)  # a copy, since the kernel may also reuse its buffer

    return kernel


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
