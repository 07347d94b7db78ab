"""The `.metadata` file of a sharded checkpoint, which says where the blocks of its tensors lie."""

from __future__ import annotations

import dataclasses
import pickle
from typing import Any

_PADDLES = "paddle.distributed.flex_checkpoint.dcp.metadata"


@dataclasses.dataclass(frozen=True)
class LocalTensorMetadata:
    """Where a block lies in its tensor."""

    global_offset: tuple[int, ...]
    local_shape: tuple[int, ...]
    dtype: str
    global_shape: tuple[int, ...] | None = None
    is_flattened: bool = False
    flattened_range: tuple[int, int] | None = None


@dataclasses.dataclass(frozen=True)
class LocalTensorIndex:
    """Names a block."""

    tensor_key: str
    global_offset: tuple[int, ...]
    is_flattened: bool = False
    flattened_range: tuple[int, int] | None = None
    replica_id: int | None = None
    local_shape: tuple[int, ...] | None = None


@dataclasses.dataclass
class Metadata:
    """The blocks of each tensor, the file of each block, and each key's path in nested dicts."""

    state_dict_metadata: Any = None
    storage_metadata: Any = None
    flat_mapping: Any = None
    values: Any = None  # the entries that are not tensors, which Paddle refuses to save


METADATA_CLASSES = (LocalTensorMetadata, LocalTensorIndex, Metadata)
for _class in METADATA_CLASSES:
    _class.__module__ = _PADDLES


class MetadataPickler(pickle._Pickler):
    """Names our classes as Paddle does, without importing `paddle` to check that."""

    def save_global(self, obj: Any, name: str | None = None) -> None:
        if obj in METADATA_CLASSES:
            self.write(pickle.GLOBAL + f"{_PADDLES}\n{obj.__name__}\n".encode())  # type: ignore[attr-defined]
        else:
            super().save_global(obj, name)  # type: ignore[misc]
