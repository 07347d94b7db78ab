"""Checkpoints in Paddle's `flex_checkpoint` format, to which each rank writes its own blocks.

A folder holds `{rank}_{id}.distcp`, each a state dict, and `{id}.metadata`, which says where the
blocks lie. The metadata are written last, so a save that is cut short leaves the previous one.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import math
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, ranks, transport
from piragua._src.core.errors import require
from piragua._src.core.groups import Group
from piragua._src.core.sizes import Shape
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.distributed import background
from piragua._src.distributed.background import clear_async_save_task_queue
from piragua._src.distributed.blocks import block_of, split_of
from piragua._src.distributed.environment import as_group
from piragua._src.distributed.optimizer import parameter_for, parameters_of
from piragua._src.distributed.sharding import is_held
from piragua._src.formats.checkpoints import read_safetensors
from piragua._src.formats.files import move_each, reading, replacing
from piragua._src.formats.pickles import read_pickle
from piragua._src.formats.rearranging import Rearrangement
from piragua._src.formats.shard_metadata import (
    METADATA_CLASSES,
    LocalTensorIndex,
    LocalTensorMetadata,
    Metadata,
    MetadataPickler,
)
from piragua._src.nn.shards import ShardedWeight
from piragua._src.ops.basic import as_type
from piragua._src.static.checkpoints import load, save
from piragua._src.tensor.conversion import values_of

__all__ = [
    "clear_async_save_task_queue",
    "load_merged_state_dict",
    "load_state_dict",
    "save_state_dict",
]

Folder = str | os.PathLike[str]
Keys = tuple[str, ...]
_PLAIN = (str, int, float, type(None), np.generic)
_OPTIMIZER_ENDINGS = (".moment1_0", ".moment2_0", ".w_0")


def _is_optimizer(x: Any) -> bool:
    return hasattr(x, "step") and hasattr(x, "set_state_dict") and hasattr(x, "_param_groups")


def _entries(state: Mapping[str, Any], path: Keys = ()) -> Iterator[tuple[Keys, Any, Any]]:
    """Yield each leaf of nested dicts, with its path and the dict that it is in."""
    require(isinstance(state, Mapping), "state_dict", state, "a dict")
    for key, value in state.items():
        require(isinstance(key, str), "a key", key, "a string")
        if isinstance(value, Mapping):
            yield from _entries(value, (*path, key))
        else:
            yield (*path, key), value, state


def _as_block(key: str, x: Tensor | ShardedWeight, like: Any = None) -> Any:
    """Describe a tensor. One of the shape of the parameter `like` is divided as that is."""
    if isinstance(x, ShardedWeight):
        require(not x.is_flattened, f"is_flattened of {key}", True, "False")
        return x
    is_alike = like is not None and like.meta.shape == x.meta.shape
    return block_of(key, x, *split_of(like if is_alike else x))


def _latest(folder: Path) -> int | None:
    names = os.listdir(folder) if folder.exists() else []
    found = (re.fullmatch(r"(\d+)\.metadata", name) for name in names)
    return max((int(match[1]) for match in found if match), default=None)


def save_state_dict(
    state_dict: Mapping[str, Any],
    path: Folder,
    process_group: Group | None = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    async_save: bool = False,
    safetensors: bool = False,
    save_replicas: bool = False,
) -> None:
    """Write nested dicts of tensors, `ShardedWeight`s and optimizers to a folder that all see.

    Every member calls it. Without a `unique_id`, it replaces the folder's latest checkpoint.
    With `async_save` it returns once it has copied the state. The next save or load, the end of the
    process and `clear_async_save_task_queue` wait for the files.
    """
    require(not save_replicas, "save_replicas", save_replicas, "False")
    clear_async_save_task_queue()
    group, folder = as_group(process_group), Path(path).absolute()
    if not group.is_member():
        return
    require(coordinator_rank in group.ranks, "coordinator_rank", coordinator_rank, "in the group")
    paths, blocks, values = _flattened(state_dict)
    places = {key: _place_of(block) for key, block in blocks.items()}
    parts = group.gathered((paths, places, values, _latest(folder)))
    previous = parts[0][3]
    number = (0 if previous is None else previous + 1) if unique_id is None else unique_id
    whole = Metadata(collections.defaultdict(list), {}, {}, {})
    for rank, (paths, places, values, _) in zip(group.ranks, parts, strict=True):
        whole.flat_mapping |= paths
        whole.values = values | whole.values
        for key, place in places.items():
            index = LocalTensorIndex(key, place[0], local_shape=place[1])
            if index not in whole.storage_metadata:  # the first who has a block writes it
                whole.storage_metadata[index] = f"{rank}_{number}.distcp"
                whole.state_dict_metadata[key].append(LocalTensorMetadata(*place))
    whole.state_dict_metadata = dict(whole.state_dict_metadata)
    name = f"{ranks.rank()}_{number}.distcp"
    own = [index.tensor_key for index, file in whole.storage_metadata.items() if file == name]
    tensors = {key: blocks[key].local_tensor for key in own}
    replaced = previous if unique_id is None else None
    is_coordinator = ranks.rank() == coordinator_rank
    job = _Save(folder, name, number, replaced, tensors, whole, safetensors, is_coordinator)
    if not async_save:
        job.run(lambda holds: all(group.gathered(holds)))
        return
    if group.nranks > 1 and transport.mpi().Query_thread() < transport.mpi().THREAD_MULTIPLE:
        raise NotImplementedError("async_save needs an MPI that threads can call at once")
    copies = {key: _copy_on_host(x) for key, x in tensors.items()}
    job = dataclasses.replace(job, tensors=copies, metadata=copy.deepcopy(whole))
    background.start(functools.partial(job.run_apart, group.side_channel()))


def _copy_on_host(x: Tensor) -> Tensor:
    twin = wrap(np.array(gpu.to_host(x._array)))
    twin._name = x.name
    return twin


@dataclasses.dataclass(frozen=True)
class _Save:
    """What one member has to write. Nothing is replaced until all have written their blocks."""

    folder: Path
    name: str
    number: int
    replaced: int | None  # the number of the checkpoint that is removed afterwards
    tensors: dict[str, Tensor]
    metadata: Metadata
    safetensors: bool
    is_coordinator: bool

    def run(self, all_of: Callable[[bool], bool]) -> None:
        """Save. `all_of` waits for the others, and tells whether they all have had no error."""
        index, has_stopped = self.folder / f"{self.number}.metadata", False

        def meet() -> None:
            nonlocal has_stopped
            has_stopped = True  # an error here is one that the others need not be told
            if not all_of(True):
                raise RuntimeError(f"another rank could not save to {self.folder}")
            has_stopped = False

        def move(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
            meet()
            if self.is_coordinator:  # metadata of this number must not join old blocks with new
                index.unlink(missing_ok=True)
            meet()
            move_each(drafts[:1], targets[:1])
            meet()
            move_each(drafts[1:], targets[1:])

        try:
            paths = [self.folder / self.name, *[index] * self.is_coordinator]
            with replacing(*paths, move=move) as (blocks, *others):
                save(self.tensors, blocks, safetensors=self.safetensors)
                for stream in others:
                    MetadataPickler(stream, 4).dump(self.metadata)
            if self.is_coordinator and self.replaced is not None:
                (self.folder / f"{self.replaced}.metadata").unlink()
                for file in self.folder.glob(f"*_{self.replaced}.distcp"):
                    file.unlink()
            meet()
        except Exception:
            if not has_stopped:
                all_of(False)
            raise

    def run_apart(self, channel: transport.SideChannel | None) -> None:
        """Save from a thread other than the one that trains."""
        if channel is None:
            self.run(bool)
        else:
            with contextlib.closing(channel):
                self.run(channel.all_of)


def _flattened(state: Mapping[str, Any]) -> tuple[dict[str, Keys], dict[str, Any], dict[str, Any]]:
    """Return, by dotted key, the paths, the blocks that are held here, and the other values."""
    paths: dict[str, Keys] = {}
    blocks, values = {}, dict[str, Any]()
    for outer, value, _ in _entries(state):
        by_name = {x.name: x for x in parameters_of(value)} if _is_optimizer(value) else {}
        if by_name:
            values[".".join(outer)] = None  # it is there, even if it has no state, as SGD has none
        for path, x, _ in _entries(value.state_dict(), outer) if by_name else [(outer, value, 0)]:
            key = ".".join(path)
            require(paths.setdefault(key, path) == path, "a key", key, "that of one entry")
            if isinstance(x, (Tensor, ShardedWeight)):
                blocks[key] = _as_block(key, x, parameter_for(path[-1], by_name))
            else:
                is_plain = all(isinstance(leaf, _PLAIN) for leaf in leaves(x))
                require(is_plain, key, x, "a tensor, an optimizer or plain data")
                values[key] = x
    return paths, {key: x for key, x in blocks.items() if is_held(x.local_tensor)}, values


def _place_of(block: Any) -> tuple[Any, ...]:
    label = block.local_tensor.dtype.label
    return tuple(block.global_offset), tuple(block.local_shape), label, tuple(block.global_shape)


class Checkpoint:
    """The metadata of a folder, and the means to read any block of its tensors."""

    def __init__(self, path: Folder, unique_id: int | None) -> None:
        clear_async_save_task_queue()
        self.folder = Path(path)
        if (number := _latest(self.folder) if unique_id is None else unique_id) is None:
            raise FileNotFoundError(f"{path} holds no complete checkpoint: it has no .metadata")
        with reading(self.folder / f"{number}.metadata") as stream:
            found = read_pickle(stream, METADATA_CLASSES)
            try:
                self.values = dict(found.values or {})
                self.paths = {key: tuple(x) for key, x in (found.flat_mapping or {}).items()}
                self.files: dict[str, list[tuple[str, Any, Any]]] = collections.defaultdict(list)
                tensors = found.state_dict_metadata
                self.forms = {key: _form(key, blocks) for key, blocks in tensors.items()}
                shapes = {(k, x.global_offset): x.local_shape for k in tensors for x in tensors[k]}
                for index, name in found.storage_metadata.items():
                    if not index.replica_id:
                        key, offset = index.tensor_key, index.global_offset
                        place = _integers(offset), _integers(shapes[key, offset])
                        self.files[Path(name).name].append((key, *place))
            except (AttributeError, LookupError, TypeError):
                raise ValueError("it does not describe a checkpoint") from None

    def read(self, wanted: Mapping[str, tuple[Any, Any]]) -> dict[str, Tensor]:
        """Return a block of some tensors, given its offset and shape, reading a file at a time."""
        found: dict[str, Array] = {}
        counts = dict.fromkeys(wanted, 0)
        for name, blocks in self.files.items():
            stored = None
            for key, offset, shape in blocks:
                if key in wanted and (overlap := _overlap(offset, shape, *wanted[key])):
                    stored = load(self.folder / name) if stored is None else stored
                    x = stored.get(key) if isinstance(stored, dict) else None
                    dtype = self.forms[key][1]
                    if isinstance(x, Tensor) and x.dtype is dtypes.int8 and "float8" in dtype.label:
                        x = wrap(values_of(x).view(dtype.numpy))  # Paddle keeps float8 so
                    if not isinstance(x, Tensor) or x.meta[:2] != (shape, dtype):
                        raise ValueError(f"{self.folder / name} lacks its block of {key}")
                    if key not in found:
                        found[key] = np.empty(wanted[key][1], dtype.numpy)
                    part = values_of(x)[overlap[0]]
                    found[key][overlap[1]] = part
                    counts[key] += part.size
        for key, (_, shape) in wanted.items():
            if counts[key] != math.prod(shape):
                raise ValueError(f"the blocks in {self.folder} do not make up {key}")
            found.setdefault(key, np.empty(shape, self.forms[key][1].numpy))
        return {key: wrap(array) for key, array in found.items()}

    def place_for(self, key: str, block: Any) -> tuple[Any, Any]:
        """Return the offset and the shape of a block, if it is one of the saved tensor."""
        if key not in self.forms:
            raise ValueError(f"the checkpoint in {self.folder} lacks {key}")
        _require_shape(key, self.forms[key][0], block)
        return tuple(block.global_offset), tuple(block.local_shape)

    def whole(self, key: str) -> tuple[Any, Any]:
        """Return the offset and the shape of all of a tensor."""
        return (0,) * len(self.forms[key][0]), self.forms[key][0]

    def below(self, outer: Keys) -> dict[str, Keys]:
        """Return the keys of the entries in a nested dict, with their paths from there."""
        depth = len(outer)
        return {key: path[depth:] for key, path in self.paths.items() if path[:depth] == outer}


def _integers(given: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, given))


def _form(key: str, blocks: Sequence[LocalTensorMetadata]) -> tuple[Any, dtypes.DType]:
    """Return the shape and the dtype of a whole tensor."""
    if any(block.is_flattened for block in blocks):
        raise ValueError(f"{key} was saved flattened, which is not supported")
    ends = [map(operator.add, block.global_offset, block.local_shape) for block in blocks]
    shape = blocks[0].global_shape or [*map(max, zip(*ends, strict=True))]
    return _integers(shape), dtypes.as_dtype(blocks[0].dtype)


def _overlap(
    offset: Any, shape: Any, other_offset: Any, other_shape: Any
) -> tuple[Any, Any] | None:
    """Return the index in each of two blocks of what they share, if they share anything."""
    first, second = [], []
    for start, length, other, span in zip(offset, shape, other_offset, other_shape, strict=True):
        low, high = max(start, other), min(start + length, other + span)
        if low >= high:
            return None
        first.append(slice(low - start, high - start))
        second.append(slice(low - other, high - other))
    return (*first, ...), (*second, ...)


def load_state_dict(
    state_dict: Mapping[str, Any],
    path: Folder,
    process_group: Group | None = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    offload: bool = False,
    mw_name_compatibility: bool = True,
    aoa_config: Mapping[str, Any] | None = None,
    safetensors: bool = False,
    worker_groups: Any = None,
    comm_method: str = "broadcast",
) -> None:
    """Fill what `save_state_dict` takes, however many ranks wrote it. Each reads its own blocks.

    Give an optimizer itself: until it has stepped, its `state_dict()` has nothing to fill.
    With `safetensors`, the folder may instead hold a model's `.safetensors` files. `aoa_config`
    says how the saved weights become those of `state_dict`.
    """
    if aoa_config or (safetensors and _is_published(path)):
        _load_rearranged(state_dict, path, unique_id, aoa_config or {}, safetensors)
        return
    saved = Checkpoint(path, unique_id)
    wanted: dict[str, Any] = {}
    targets, optimizers, plain = {}, {}, []
    _refuse_empty(state_dict, (), saved)
    for keys, value, holder in _entries(state_dict):
        key = ".".join(keys)
        if _is_optimizer(value):
            optimizers[value] = _own_state(value, keys, saved, wanted)
        elif isinstance(value, (Tensor, ShardedWeight)):
            place = saved.place_for(key, block := _as_block(key, value))
            if is_held(block.local_tensor):
                wanted[key], targets[key] = place, block.local_tensor
        elif key in saved.values:
            plain.append((holder, keys[-1], saved.values[key]))
        else:
            raise ValueError(f"the checkpoint in {path} lacks {key}")
    found = saved.values | saved.read(wanted)
    for optimizer, entries in optimizers.items():
        optimizer.set_state_dict(_nested({inner: found[key] for key, inner in entries.items()}))
    for key, target in targets.items():
        target.set_value(as_type(found[key], target.dtype))
    for holder, name, value in plain:
        holder[name] = value


def _is_published(path: Folder) -> bool:
    """Tell whether a folder holds whole weights in safetensors files, as a model hub has them."""
    clear_async_save_task_queue()
    return _latest(Path(path)) is None and any(Path(path).glob("*.safetensors"))


def _rearranged(
    path: Folder,
    unique_id: int | None,
    config: Mapping[str, Any],
    safetensors: bool,
    is_divided: bool = False,
) -> Rearrangement:
    weights: dict[str, Tensor] = {}
    if safetensors and _is_published(path):
        for file in sorted(Path(path).glob("*.safetensors")):
            with reading(file) as stream:
                found = read_safetensors(stream)
            if repeated := found.keys() & weights.keys():
                raise ValueError(f"two files in {path} hold {min(repeated)}")
            weights |= found
    else:
        saved = Checkpoint(path, unique_id)
        weights = saved.read({key: saved.whole(key) for key in saved.forms})
        is_divided |= sum(map(len, saved.files.values())) > len(weights)
    if config and (states := [key for key in weights if key.endswith(_OPTIMIZER_ENDINGS)]):
        raise NotImplementedError(f"aoa_config cannot rearrange an optimizer's {states[0]}")
    return Rearrangement(weights, config, is_divided)


def _load_rearranged(
    state: Mapping[str, Any],
    path: Folder,
    unique_id: int | None,
    config: Mapping[str, Any],
    safetensors: bool,
) -> None:
    blocks = {}
    for keys, value, _ in _entries(state):
        key = ".".join(keys)
        require(isinstance(value, (Tensor, ShardedWeight)), key, value, "a tensor")
        blocks[key] = _as_block(key, value)
    is_divided = any(tuple(x.local_shape) != tuple(x.global_shape) for x in blocks.values())
    saved = _rearranged(path, unique_id, config, safetensors, is_divided)
    wanted = [k for k, x in blocks.items() if k not in saved.untouched and is_held(x.local_tensor)]
    for key in wanted:
        if key not in saved:
            raise ValueError(f"the checkpoint in {path} lacks {key}")
    for key, whole in saved.take(wanted):
        block = blocks[key]
        _require_shape(key, whole.meta.shape, block)
        ends = map(operator.add, block.global_offset, block.local_shape)
        index: tuple[Any, ...] = (*map(slice, block.global_offset, ends), ...)
        part = wrap(whole._array[index])
        block.local_tensor.set_value(as_type(part, block.local_tensor.dtype))


def _require_shape(key: str, saved: Shape, block: ShardedWeight) -> None:
    if saved != tuple(block.global_shape):
        wanted = list(block.global_shape)
        raise ValueError(f"{key} was saved with the shape {list(saved)}, not {wanted}")


def _refuse_empty(state: Mapping[str, Any], path: Keys, saved: Checkpoint) -> None:
    """Keep the state of a new optimizer from being left out in silence."""
    has_tensors = not saved.forms.keys().isdisjoint(saved.below(path))
    if has_tensors and not state.keys() - {"LR_Scheduler"}:
        name = ".".join(path) or "state_dict"
        raise ValueError(f"{name} has no tensors to fill: give the optimizer, not its state_dict()")
    for key, value in state.items():
        if isinstance(value, Mapping):
            _refuse_empty(value, (*path, key), saved)


def _own_state(
    optimizer: Any, outer: Keys, saved: Checkpoint, wanted: dict[str, Any]
) -> dict[str, Keys]:
    """Return the keys of this process's part of an optimizer, and add its blocks to `wanted`."""
    by_name, own = {x.name: x for x in parameters_of(optimizer)}, {}
    for key, path in saved.below(outer).items():
        param = parameter_for(path[-1], by_name) if key in saved.forms else None
        if not hasattr(optimizer, "owns") or optimizer.owns(param):
            own[key] = path
            if key in saved.forms:
                block: Any = None if param is None else _as_block(key, param)
                is_alike = block and block.global_shape == saved.forms[key][0]
                wanted[key] = saved.place_for(key, block) if is_alike else saved.whole(key)
    if not saved.below(outer) and ".".join(outer) not in saved.values:
        raise ValueError(f"the checkpoint in {saved.folder} lacks {'.'.join(outer)}")
    return own


def _nested(entries: Mapping[Keys, Any]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for path, value in entries.items():
        holder = functools.reduce(lambda outer, key: outer.setdefault(key, {}), path[:-1], state)
        holder[path[-1]] = value
    return state


def load_merged_state_dict(
    path: Folder,
    prefix: str | None = None,
    unique_id: int | None = None,
    offload: bool = False,
    aoa_config: Mapping[str, Any] | None = None,
    safetensors: bool = False,
) -> dict[str, Any]:
    """Return the tensors of a checkpoint whole, by dotted key: all, or those with `prefix`."""
    if aoa_config or (safetensors and _is_published(path)):
        weights = _rearranged(path, unique_id, aoa_config or {}, safetensors).take()
        return {key: x for key, x in weights if key.startswith(prefix or "")}
    saved = Checkpoint(path, unique_id)
    return saved.read({k: saved.whole(k) for k in saved.forms if k.startswith(prefix or "")})
