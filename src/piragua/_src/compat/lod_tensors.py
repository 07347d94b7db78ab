"""Making tensors of sequences to feed to a Program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core.errors import ArgumentError
from piragua._src.core.process_state import side_effect
from piragua._src.ops.lod import check_lod
from piragua._src.static.scopes import DenseTensor


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Any], place: Any) -> DenseTensor:
    """Return the rows of an array, or a list of sequences, with these lengths at each level."""
    if isinstance(data, list):
        if [[len(sequence) for sequence in data]] != [*map(list, recursive_seq_lens)]:
            raise ValueError("create_lod_tensor: data does not have the lengths that are given")
        rows = np.array([row for sequence in data for row in sequence])
        data = rows[..., None]
    elif not hasattr(data, "__array__"):
        found = type(data).__name__
        raise ArgumentError(f"create_lod_tensor: data must be an array or a list, not {found}")
    tensor = DenseTensor()
    tensor.set(data, place)
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    check_lod(tensor.tensor.meta)
    return tensor


@side_effect
def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Any], base_shape: Sequence[int], place: Any, low: int, high: int
) -> DenseTensor:
    """Return sequences of rows of `base_shape`, drawn from `low` to `high` inclusive."""
    data = np.random.randint(low, high + 1, [sum(recursive_seq_lens[-1]), *base_shape], np.int64)
    return create_lod_tensor(data, recursive_seq_lens, place)
