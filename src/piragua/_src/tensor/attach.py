"""The two ways in which something becomes a member of `Tensor`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from piragua._src.dispatch import OpDef, Tensor
from piragua._src.tensor.names import METHODS


def attach_functions(namespace: Mapping[str, Any]) -> None:
    """Make a method of each function in `namespace` that Paddle has as one."""
    for name in METHODS & namespace.keys():
        if name not in vars(Tensor):
            setattr(Tensor, name, namespace[name])


def extends_tensor(members: type) -> None:
    """Move the methods and properties of a class to `Tensor`."""
    for name, member in vars(members).items():
        if isinstance(member, OpDef):
            member = member.function
            member.__module__, member.__qualname__ = (
                Tensor.__module__,
                f"Tensor.{name}",
            )  # to pickle
        if callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)
