"""Where a process's part of a weight lies in the whole."""

from __future__ import annotations

import dataclasses

from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Tensor


@dataclasses.dataclass(eq=False)
class ShardedWeight:
    """The block of the weight `key` that starts at `global_offset`."""

    key: str
    local_tensor: Tensor
    local_shape: Shape
    global_shape: Shape
    global_offset: Shape
    is_flattened: bool = False
    flattened_range: slice | None = None
