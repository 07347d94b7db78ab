"""The ways in which something becomes a member of `Tensor`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from piragua._src.dispatch import OpDef, Tensor
from piragua._src.tensor.names import METHODS


def attach_functions(namespace: Mapping[str, Any]) -> None:
    """Make a method of each function in `namespace` that Paddle has as one."""
    for name in METHODS & namespace.keys():
        if name not in vars(Tensor):
            setattr(Tensor, name, namespace[name])


def attach_method(name: str, function: Callable[..., object]) -> None:
    """Make a method of a function that has no other public name."""
    function.__module__ = Tensor.__module__  # pickle looks a function up by these
    function.__qualname__ = f"Tensor.{name}"
    setattr(Tensor, name, function)


def extends_tensor(members: type) -> None:
    """Move the methods and properties of a class to `Tensor`."""
    for name, member in vars(members).items():
        if isinstance(member, OpDef):
            member = member.function
        if inspect.isfunction(member):
            attach_method(name, member)
        elif callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)
