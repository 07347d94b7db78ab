"""`x[index]`, `x[index] = value` and iteration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.ops import indexing
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.in_place import check_writable


@extends_tensor
class _Items(Tensor):
    __getitem__ = indexing.getitem

    def __setitem__(self, index: Any, value: Any) -> None:
        check_writable(self, "assignment to an index")
        indexing.setitem(self, index, value)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.meta.shape:
            raise TypeError("cannot iterate over a 0-d tensor")
        return (indexing.getitem(self, row) for row in range(self.meta.shape[0]))
