"""Loops, branches and tensor arrays.

Eagerly they are Python's own control flow. Under a tracer they are `pd_op.while` and `pd_op.if`.
"""

from piragua._src.control.arrays import (
    array_append,
    array_length,
    array_pop,
    array_read,
    array_write,
    create_array,
    tensor_array_to_tensor,
)
from piragua._src.control.flow import case, cond, switch_case, while_loop
from piragua._src.control.regions import branch, if_, loop, while_

__all__ = [
    "array_append",
    "array_length",
    "array_pop",
    "array_read",
    "array_write",
    "branch",
    "case",
    "cond",
    "create_array",
    "if_",
    "loop",
    "switch_case",
    "tensor_array_to_tensor",
    "while_",
    "while_loop",
]
