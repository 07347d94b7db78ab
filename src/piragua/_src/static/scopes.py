"""Scopes: where the values of parameters live, by name, between runs."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import require_type
from piragua._src.core.process_state import state_query
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import from_data
from piragua._src.ops.lod import check_lod
from piragua._src.tensor.conversion import to_numpy


class DenseTensor:
    """An array outside any Program, with its LoD: the offsets of its sequences at each level."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.tensor = wrap(np.zeros(0, np.float32)) if tensor is None else tensor

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Hold a copy of `array` or, with `zero_copy`, its memory. The LoD stays."""
        lod, array = self.tensor.meta.lod, np.asarray(gpu.to_host(array))
        if zero_copy and not (array.flags.c_contiguous and array.dtype.isnative):
            raise ValueError("set: zero_copy needs a contiguous array in the machine's byte order")
        with using(tracer=None, grad_enabled=False):
            overwrite(self.tensor, wrap(array) if zero_copy else from_data(array), zero_copy)
        self.tensor.meta = self.tensor.meta._replace(lod=lod)

    def lod(self) -> list[list[int]]:
        """Return the offsets of each level, outermost first."""
        return [list(offsets or ()) for offsets in self.tensor.meta.lod]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Set the offsets of each level. They are checked when the tensor is fed."""
        levels = tuple(tuple(map(operator.index, offsets)) for offsets in lod)
        self.tensor.meta = self.tensor.meta._replace(lod=levels)

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """Return the lengths of the sequences of each level."""
        return [np.diff(offsets).tolist() for offsets in self.lod()]

    def set_recursive_sequence_lengths(self, recursive_sequence_lengths: Sequence[Any]) -> None:
        """Set the lengths of the sequences of each level."""
        self.set_lod([[0, *itertools.accumulate(level)] for level in recursive_sequence_lengths])

    def has_valid_recursive_sequence_lengths(self) -> bool:
        """Tell whether the LoD accounts for every row."""
        try:
            check_lod(self.tensor.meta)
        except ValueError:
            return False
        return True

    def shape(self) -> list[int]:
        """Return the length of each axis."""
        return list(self.tensor._array.shape)

    def _dtype(self) -> dtypes.DType:
        return self.tensor.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(to_numpy(self.tensor), dtype)

    def __repr__(self) -> str:
        return f"DenseTensor(lod={self.lod()}, shape={self.shape()},\n{self.tensor._array})"


class ScopeVariable:
    """One entry of a scope."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def get_tensor(self) -> DenseTensor:
        """Return its value. Writing to that changes what Programs see."""
        return DenseTensor(self._tensor)


class Scope:
    """Values by name. Programs that run in one scope share the parameters whose names agree."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def var(self, name: str) -> ScopeVariable:
        """Return the entry called `name`, making an empty one if there is none."""
        return ScopeVariable(self.tensors.setdefault(name, DenseTensor().tensor))

    def find_var(self, name: str) -> ScopeVariable | None:
        """Return the entry called `name`, or None."""
        return self.var(name) if name in self.tensors else None

    def local_var_names(self) -> list[str]:
        """Return the names of the entries."""
        return list(self.tensors)

    def erase(self, names: Sequence[str]) -> None:
        """Remove entries."""
        for name in names:
            self.tensors.pop(name, None)

    def enter(self, name: str, tensor: Tensor) -> Tensor:
        """Return a new entry for a parameter.

        In the first scope it is the parameter itself, so a Layer sees what a Program has trained.
        """
        is_first = self is _scopes[0]
        self.tensors[name] = tensor if is_first else wrap(gpu.copied(tensor._array), tensor.meta)
        return self.tensors[name]


_scopes = [Scope()]


@state_query
def global_scope() -> Scope:
    """Return the scope that an Executor uses unless it is given another."""
    return _scopes[-1]


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global scope for the length of a block."""
    require_type(scope, Scope, "scope_guard: scope must be a Scope")
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()
