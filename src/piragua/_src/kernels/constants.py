"""Data that is known when a plan is made, and the packed forms that kernels make of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from piragua._src.dispatch import Array
from piragua._src.ir.program import Literal


class Constant(Literal):
    """A Literal that need not be held twice: a packed form can take its place."""

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        # The axes from the outermost in memory to the innermost, so that a transpose is no copy.
        self.order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
        self.packed: dict[Hashable, Any] = {}
        memory = np.require(array.transpose(self.order), requirements=["C", "A"]).reshape(-1)
        self.memory: Callable[[], Array] = lambda: memory

    @property
    def array(self) -> Array:  # type: ignore[override]
        """The data."""
        stored = self.memory().reshape([self.shape[axis] for axis in self.order])
        return stored.transpose([self.order.index(axis) for axis in range(stored.ndim)])
