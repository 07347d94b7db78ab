"""Shares out the optimizer's state, the gradients and the parameters, a whole tensor at a time."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.autograd.leaves import is_leaf
from piragua._src.core import gpu
from piragua._src.core.errors import require
from piragua._src.core.groups import Group
from piragua._src.core.process_state import side_effect
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.dispatch.state import state
from piragua._src.distributed.buckets import Reducer, byte_count
from piragua._src.distributed.communication import broadcast
from piragua._src.distributed.data_parallel import Wrapper, sync_params_buffers
from piragua._src.distributed.environment import as_group
from piragua._src.distributed.optimizer import DistributedOptimizer, parameters_of, shared_out
from piragua._src.nn.layer import Layer
from piragua._src.nn.parameter import Parameter
from piragua._src.static.checkpoints import save_together

__all__ = ["group_sharded_parallel", "save_group_sharded_model"]

_LEVELS = ("os", "os_g", "p_g_os")


class OwnedParameter(Parameter):
    """A parameter that only its owner keeps. A layer that reads it fetches it for that call."""

    _group: Group
    _owner: int
    _kept: Array | None
    _like: Array  # an empty array in the same place

    @classmethod
    def convert(cls, param: Any, group: Group, owner: int) -> None:
        """Turn a parameter into one of these, where it is."""
        array = param._array
        vars(param).pop("_array", None)
        param.__class__ = cls
        param._group, param._owner, param._kept = group, owner, array
        param._like = np.empty_like(array, shape=(0,))
        param.release()

    @property
    def _array(self) -> Array:
        if _calls:
            return self.for_call()
        if self._kept is None:
            raise RuntimeError(
                f"only rank {self._group.ranks[self._owner]} holds {self.name}: call "
                "get_all_parameters() on every rank first, or use distributed.save_state_dict"
            )
        return self._kept

    @_array.setter
    def _array(self, array: Array) -> None:
        self._kept = array

    def _device(self) -> int | None:
        return gpu.device_of(self._like)

    def blank(self) -> Array:
        """Return memory that could hold it."""
        return np.empty(self.meta.shape, self.dtype.numpy, like=self._like)

    def fetched(self) -> Array:
        """Return the owner's data. Every member must ask."""
        out, own = self.blank(), self._kept if self._group.rank == self._owner else None
        self._group.collective("broadcast", out if own is None else own, out, self._owner)
        return out if own is None else own  # so what a layer writes, such as statistics, stays

    def for_call(self) -> Array:
        """Return the data that a running layer has fetched, or else fetch them for the latest."""
        for call in _calls:
            if self in call.fetched:
                return call.fetched[self]
        return _calls[-1].fetched.setdefault(self, self.fetched())

    def release(self) -> None:
        """Drop the data, unless this is the owner."""
        if self._group.rank != self._owner:
            self._kept = None


def is_held(tensor: Tensor) -> bool:
    """Tell whether this process has the data of a tensor."""
    return not isinstance(tensor, OwnedParameter) or tensor._kept is not None


class _LayerCall:
    """A call of a layer, with the parameters that it has fetched. The tape keeps none of them.

    The size of a rank's batch decides which kernels run, and so what they read and when. Yet all
    ranks must fetch alike, so they do it as the call starts, and as a gradient reaches its results.
    """

    def __init__(self) -> None:
        self.outer = state.saved_hooks
        self.fetched: dict[OwnedParameter, Array] = {}
        self._dropped: list[OwnedParameter] = []
        self._saved = weakref.WeakValueDictionary[OwnedParameter, Tensor]()  # the tape holds them

    def pack(self, x: Tensor) -> Callable[[], Tensor]:
        """Return what gives the tape `x` again."""
        for call in _calls:
            for param, array in call.fetched.items():
                if array is x._array:
                    return functools.partial(call._read, call._saved.setdefault(param, x))
        return functools.partial(self.outer[1], self.outer[0](x)) if self.outer else lambda: x

    def end(self, results: Any) -> None:
        """Drop the parameters until the gradient needs them."""
        self._dropped, self.fetched = list(self.fetched), {}
        for param, saved in self._saved.items():
            saved._array = param._like
        for x in leaves(results) if self._dropped else ():
            if isinstance(x, Tensor) and not is_leaf(x) and not x.stop_gradient:
                x.register_hook(self._fetch_again)

    def _fetch_again(self, grad: Tensor | None = None) -> None:
        params, self._dropped = self._dropped, []
        for param in params:
            array = param.fetched()
            if (saved := self._saved.get(param)) is not None:
                saved._array = array

    def _read(self, saved: Tensor) -> Tensor:
        self._fetch_again()  # if the gradient has come by another way than the results
        return saved


_calls: list[_LayerCall] = []  # those that are running


def _enter(layer: Layer, inputs: Any) -> None:
    _calls.append(call := _LayerCall())
    state.saved_hooks = call.pack, lambda read: read()
    for param in layer.parameters(include_sublayers=False) if state.tracer is None else ():
        if isinstance(param, OwnedParameter):
            param.for_call()


def _leave(layer: Layer, inputs: Any, results: Any) -> None:
    call = _calls.pop()
    state.saved_hooks = call.outer
    call.end(results)


class GroupSharded(Wrapper):
    """A model from `group_sharded_parallel`."""

    def __init__(
        self,
        layers: Layer,
        group: Group,
        reducer: Reducer,
        apart: Sequence[Any],
        sync_buffers: bool,
    ) -> None:
        super().__init__(layers)
        self._syncs_buffers = sync_buffers
        self.group, self._reducer, self._apart = group, reducer, apart
        vars(self)["_layer"] = layers  # Paddle's name for it here
        self.watch_parameters()
        for layer in self.sublayers(include_self=True) if apart else ():
            layer.register_forward_pre_hook(_enter, prepend=True)
            layer.register_forward_post_hook(_leave, always_call=True)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Call the wrapped layer, with the first member's buffers if that was asked for."""
        if self._syncs_buffers:
            named = self.named_parameters()  # a norm's statistics are parameters, as in Paddle
            statistics = [x for name, x in named if name.endswith(("._mean", "._variance"))]
            for x in (*self.buffers(), *statistics):
                if not isinstance(x, OwnedParameter):
                    broadcast(x, self.group.ranks[0], self.group)
        return super().forward(*inputs, **kwargs)

    def get_all_parameters(self, convert2cpu: bool = False) -> list[Any]:
        """Give every member all parameters until the next step, and return them."""
        is_on_host = devices.current() is None
        require(is_on_host or not convert2cpu, "convert2cpu", convert2cpu, "False on a GPU")
        for param in self._apart:
            param._kept = param.fetched()
        return self.parameters()

    def set_state_dict(self, *args: Any, **kwargs: Any) -> tuple[list[str], list[str]]:
        """Set the state of the wrapped layer. Each member keeps only its own part."""
        absent = [param for param in self._apart if not is_held(param)]
        try:
            for param in absent:
                param._kept = param.blank()
            return super().set_state_dict(*args, **kwargs)
        finally:
            for param in absent:
                param.release()

    set_dict = load_dict = set_state_dict


@side_effect
def group_sharded_parallel(
    model: Layer,
    optimizer: Any,
    level: str,
    scaler: Any = None,
    group: Group | None = None,
    offload: bool = False,
    sync_buffers: bool = False,
    buffer_max_size: int = 2**23,
    segment_size: int = 2**20,
    sync_comm: bool = False,
    dp_group: None = None,
    exclude_layer: Sequence[str | int] | None = None,
) -> tuple[GroupSharded, DistributedOptimizer, Any]:
    """Return a data-parallel model, its optimizer and `scaler`.

    The level "os" shares out the optimizer's state, "os_g" the gradients too, and "p_g_os" also the
    parameters of more than `segment_size` elements, except in layers whose class name or id is in
    `exclude_layer`. `buffer_max_size` limits the elements of a bucket. With `sync_buffers`, each
    call starts from the first member's buffers and running statistics.
    """
    require(level in _LEVELS, "level", level, f"one of {_LEVELS}")
    require(isinstance(model, Layer), "model", model, "a Layer")
    require(not offload, "offload", offload, "False")
    require(dp_group is None, "dp_group", dp_group, "None")
    group = as_group(group)
    require(group.is_member(), "group", group, "one that this process is in")
    sync_params_buffers(model, group, group.ranks[0])
    params = list(dict.fromkeys([*model.parameters(), *parameters_of(optimizer)]))
    require(not any(x.is_distributed for x in params), "model", model, "without divided layers")
    owners = shared_out(params, group.nranks)
    excluded = {
        param
        for layer in model.sublayers(include_self=True)
        if {type(layer).__name__, id(layer)} & set(exclude_layer or ())
        for param in layer.parameters()
    }
    large = [x for x in model.parameters() if int(x.meta.numel) > segment_size]
    apart = [x for x in large if x not in excluded and level == "p_g_os" and group.nranks > 1]
    for param in apart:
        OwnedParameter.convert(param, group, owners[param])
    # Each member fills a bucket for every owner at once, so together they must stay small.
    limit = min(4 * buffer_max_size, sum(map(byte_count, params)) / (8 * group.nranks))
    reducer = Reducer(group, (limit, limit), None if level == "os" else owners)
    wrapped = DistributedOptimizer(optimizer, group, owners, apart=set(apart))
    if state_so_far := optimizer.state_dict():
        wrapped.set_state_dict(state_so_far)
    return GroupSharded(model, group, reducer, apart, sync_buffers), wrapped, scaler


@side_effect
def save_group_sharded_model(
    model: GroupSharded, output: str | os.PathLike[str], optimizer: Any = None
) -> None:
    """Write the whole state to `model.pdmodel` and `model.pdopt` in a folder. All members call it.

    Every member needs room for all of it; `save_state_dict` does not.
    """
    require(isinstance(model, GroupSharded), "model", model, "from group_sharded_parallel")
    group = model.group
    model.get_all_parameters()
    files = {os.path.join(output, "model.pdmodel"): model.state_dict()}
    if optimizer is not None:
        parts = group.gathered(optimizer.state_dict())
        whole: Any = files.setdefault(os.path.join(output, "model.pdopt"), {})
        for part in parts:
            masters = whole.get("master_weights", {}) | part.get("master_weights", {})
            whole |= part | ({"master_weights": masters} if masters else {})
    if group.rank == 0:
        save_together(files)
    group.barrier()
