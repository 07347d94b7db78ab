"""The checks of arguments that packages borrow for functions of their own."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from piragua._src.compat.framework import convert_dtype, in_pir_mode
from piragua._src.dispatch import Tensor


def check_type(
    input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = ""
) -> None:
    """Raise `TypeError` unless `input` is of that type. As in Paddle, eager code is not checked."""
    if in_pir_mode() and not isinstance(input, expected_type):
        problem = f"{input_name} must be {expected_type}, not {type(input)}"
        raise TypeError(f"{op_name}: {problem}. {extra_message}".strip())


def check_dtype(
    input_dtype: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Raise `TypeError` unless the dtype is one of those named. Eager code is not checked."""
    if in_pir_mode() and (name := convert_dtype(input_dtype)) not in expected_dtype:
        problem = f"the dtype of {input_name} must be one of {expected_dtype}, not {name}"
        raise TypeError(f"{op_name}: {problem}. {extra_message}".strip())


def check_variable_and_dtype(
    input: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Check that `input` is a tensor, and of one of those dtypes."""
    check_type(input, input_name, Tensor, op_name, extra_message)
    if isinstance(input, Tensor):
        check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
