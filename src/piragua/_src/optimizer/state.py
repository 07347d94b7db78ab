"""What an optimizer keeps between steps: accumulators and masters, under Paddle's keys."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import SettingError
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.nn.shards import ShardedWeight
from piragua._src.ops.basic import assign, cast, from_data, full
from piragua._src.optimizer.scheduler import LRScheduler

Rate: TypeAlias = "float | LRScheduler"
Group: TypeAlias = "Mapping[str, Any]"


class Accumulator(NamedTuple):
    """An accumulator that each parameter has. None means the shape or dtype of the update."""

    name: str
    start: Any = 0.0
    shape: Shape | None = None
    dtype: dtypes.DType | None = None


class OptimizerState:
    """The part of `Optimizer` that holds state. Packages use its members under Paddle's names."""

    _learning_rate: Rate
    _multi_precision = False
    _namesakes: Mapping[Tensor, str] = {}  # what the state calls those whose own name is taken

    def __init__(self, name: str | None) -> None:
        self._name = name
        # By their names, and then by that of the parameter or of its master.
        self._accumulators: dict[str, dict[str, Tensor]] = collections.defaultdict(dict)
        self._master_weights: dict[str, Tensor] = {}
        self._accumulators_holder: dict[str, Any] = {}  # loaded values that nothing has claimed
        self._already_create_accumulator: set[str] = set()  # a subclass notes parameters here

    def _groups(self) -> Sequence[Group]:
        raise NotImplementedError

    def _parameters(self) -> list[Tensor]:
        """Return each parameter once, even if layers share it."""
        return list(dict.fromkeys(param for group in self._groups() for param in group["params"]))

    def _tell_namesakes_apart(self) -> None:
        """Number the parameters that repeat a name, as a loaded model's and a new layer's may."""
        counts, namesakes = collections.Counter[str](), {}
        for param in self._parameters():
            if name := param._name:  # one that is still to be generated will be unique
                counts[name] += 1
                if counts[name] > 1:
                    namesakes[param] = f"{name}@{counts[name]}"
        self._namesakes = namesakes

    def _name_of(self, param: Tensor) -> str:
        """Return the name under which the state of a parameter or a master is kept."""
        return self._namesakes.get(param) or param.name

    def _master_name(self, param: Tensor) -> str:
        return f"{self._name_of(param)}_fp32_master_0"

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return ()

    def _makes_own_accumulators(self) -> bool:
        """Tell whether a subclass decides their shapes, so that `_slots` does not."""
        return False

    def _is_dtype_fp16_or_bf16(self, dtype: dtypes.DType) -> bool:
        return dtype in dtypes.LOW_PRECISION

    def _has_master(self, param: Tensor) -> bool:
        return self._multi_precision and param.dtype in dtypes.LOW_PRECISION

    def _create_master_weight(self, param: Tensor) -> Tensor:
        name = self._name_of(param)
        if name not in self._master_weights:
            with using(tracer=None, grad_enabled=False):
                master = self._master_weights[name] = cast(param, dtypes.float32)
            master.name, master.persistable = self._master_name(param), True
        return self._master_weights[name]

    def _updated(self, param: Tensor) -> Tensor:
        """Return what the rule works on: the parameter, or its float32 master."""
        return self._create_master_weight(param) if self._has_master(param) else param

    def _full_name(self, name: str) -> str:
        return f"{self._name}_{name}" if self._name else name

    def _key(self, owner: str, name: str) -> str:
        return f"{owner}_{self._full_name(name)}_0"

    def _add_accumulator(
        self,
        name: str,
        param: Tensor,
        dtype: Any = None,
        fill_value: Any = 0.0,
        shape: Sequence[Any] | None = None,
        type: object = None,
        device: object = None,
    ) -> Tensor:
        """Return an accumulator, which is made or loaded on first use, on the device of `param`."""
        owners, owner = self._accumulators[self._full_name(name)], self._name_of(param)
        if owner not in owners:
            key, lengths = self._key(owner, name), param.meta.shape if shape is None else shape
            loaded, kind = self._claim(key, param, tuple(lengths)), dtype or param.dtype
            with using(tracer=None, grad_enabled=False):
                made = full(lengths, fill_value, kind)
                if loaded is not None:
                    overwrite(made, cast(loaded, kind))
            made.name, made.persistable = key, True
            if gpu.loaded:
                devices.move(devices.fixed(made), devices.device_of(param))
            owners[owner] = made
        return owners[owner]

    def _claim(self, key: str, owner: Tensor, shape: Shape) -> Tensor | None:
        """Take a loaded value. There may be none only if the owner had no gradient yet."""
        held = self._accumulators_holder
        if key in held:
            return _fitted(held.pop(key), shape, key)
        prefixes = [f"{self._name_of(param)}_" for param in (self._parameters() if held else ())]
        own = f"{self._name_of(owner)}_"
        others = tuple(prefix for prefix in prefixes if not own.startswith(prefix))
        for stray in (name for name in held if not name.startswith(others)):
            raise SettingError(
                f"the loaded state lacks {key}, and has {stray}, which fits no "
                "parameter: build the same optimizer and layers, in the order they had when saved"
            )
        return None

    def _get_accumulator(self, name: str, param: Tensor) -> Tensor:
        found = self._accumulators.get(self._full_name(name), {}).get(self._name_of(param))
        if found is None:
            raise ValueError(f"{param.name} has no accumulator {name}: call _add_accumulator first")
        return found

    def _get_accumulator_master(self, name: str, param: Tensor) -> Tensor:
        return self._get_accumulator(name, self._updated(param))

    def _add_slots(self, owner: Tensor, slots: Sequence[Accumulator]) -> list[Tensor]:
        wide = dtypes.widened(owner.dtype)
        return [
            self._add_accumulator(x.name, owner, x.dtype or wide, x.start, x.shape) for x in slots
        ]

    def _state_of(self, param: Tensor, group: Group) -> list[Tensor]:
        """Return the parameter or its float32 master, then its accumulators, made on first use."""
        owner, slots = self._updated(param), self._slots(param, group)
        name, held = self._name_of(owner), self._accumulators
        found: list[Any] = [held[self._full_name(slot.name)].get(name) for slot in slots]
        if any([x is None for x in found]):
            found = self._add_slots(owner, slots)
        for kept in (owner, *found) if gpu.loaded else ():  # the state follows its parameter
            devices.move(devices.fixed(kept), devices.device_of(param))
        return [owner, *found]

    def _by_key(self) -> dict[str, Tensor]:
        return {x.name: x for owners in self._accumulators.values() for x in owners.values()}

    def get_opti_var_name_list(self) -> list[str]:
        """Return the names of the accumulators."""
        return list(self._by_key())

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume: accumulators, master weights and the schedule."""
        held = self._accumulators_holder | self._by_key()
        if self._master_weights:
            held["master_weights"] = dict(self._master_weights)
        if isinstance(self._learning_rate, LRScheduler):
            held["LR_Scheduler"] = self._learning_rate.state_dict()
        return held

    def sharded_state_dict(
        self, model_sharded_state_dict: Mapping[str, ShardedWeight]
    ) -> dict[str, ShardedWeight]:
        """Return the accumulators and masters as shards, named after the model's keys.

        A weight `w` has `w.moment1_0` and so on, and its master is `w.w_0`. They are not copies.
        """
        in_order = sorted(model_sharded_state_dict.items(), reverse=True)
        keys = {shard.local_tensor.name: key for key, shard in in_order}  # a shared one's first
        own_keys = {shard.local_tensor: key for key, shard in in_order}
        shards = {}
        for param in self._parameters():
            owner = self._master_weights.get(self._name_of(param), param)
            kept = {
                f"{name}_0": owners[self._name_of(owner)]
                for name, owners in self._accumulators.items()
                if self._name_of(owner) in owners
            }
            if owner is not param:
                kept["w_0"] = owner
            if kept and param.name not in keys:
                raise SettingError(f"the model's state lacks the parameter {param.name}")
            for ending, x in kept.items():
                weight = own_keys.get(param, keys[param.name])
                key, shape = f"{weight}.{ending}", x.meta.shape
                if shape == param.meta.shape and not ending.endswith("_pow_acc_0"):
                    like = model_sharded_state_dict[weight]
                    shards[key] = dataclasses.replace(like, key=key, local_tensor=x)
                else:
                    shards[key] = ShardedWeight(key, x, shape, shape, (0,) * x.ndim)
        return shards

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned. If that does not fit, nothing changes."""
        # Paddle numbers the accumulators of a second optimizer over the same parameters from 1.
        saved = {
            re.sub(r"(?:(?<=_master_)\d+|(?<=_)\d+$)", "0", k): v for k, v in state_dict.items()
        }
        schedule, given_masters = saved.pop("LR_Scheduler", None), saved.pop("master_weights", {})
        held = {key: x for key, x in saved.items() if isinstance(x, (Tensor, np.ndarray))}
        masters = {
            param: _fitted(
                given_masters[self._name_of(param)], param.meta.shape, f"the master of {param.name}"
            )
            for param in self._parameters()
            if self._has_master(param) and self._name_of(param) in given_masters
        }
        old = self._by_key()
        values = {
            key: _fitted(held.pop(key), x.meta.shape, key) for key, x in old.items() if key in held
        }
        loaded = self._with_slots_in(saved)
        if isinstance(self._learning_rate, LRScheduler):
            if schedule is None:
                raise SettingError("the state lacks LR_Scheduler, but the optimizer has a schedule")
            self._learning_rate.set_state_dict(schedule)
        with using(tracer=None, grad_enabled=False):
            pairs = [(self._create_master_weight(param), x) for param, x in masters.items()]
            for target, value in [*pairs, *((old[key], x) for key, x in values.items())]:
                overwrite(target, cast(value, target.dtype))
            self._accumulators_holder = held
            for param, group in loaded:
                self._state_of(param, group)
            # The rest wait to be claimed, and the optimizer that gave them may go on meanwhile.
            self._accumulators_holder = {key: assign(_as_tensor(x)) for key, x in held.items()}
        # A parameter that is not in the state had no gradient yet, so it starts afresh.
        self._already_create_accumulator.clear()
        stale = old.keys() - values
        for owners in self._accumulators.values():
            for owner in [owner for owner, x in owners.items() if x.name in stale]:
                del owners[owner]

    load_state_dict = set_state_dict

    def _with_slots_in(self, saved: Mapping[str, Any]) -> list[tuple[Tensor, Group]]:
        """Return the parameters whose `_slots` a state holds, once those are known to fit."""
        found = []
        for group in () if self._makes_own_accumulators() else self._groups():
            for param in group["params"]:
                owner = (
                    self._master_name(param) if self._has_master(param) else self._name_of(param)
                )
                slots = {self._key(owner, slot.name): slot for slot in self._slots(param, group)}
                present = [key for key in slots if saved.get(key) is not None]
                for key in present:
                    shape = slots[key].shape
                    _fitted(saved[key], param.meta.shape if shape is None else shape, key)
                if 0 < len(present) < len(slots):
                    raise SettingError(f"the state lacks some accumulators of {param.name}")
                if present:
                    found.append((param, group))
        return found


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else from_data(value)


def _fitted(value: Any, shape: Shape, what: str) -> Tensor:
    tensor = _as_tensor(value)
    if tensor.meta.shape != shape:
        raise SettingError(f"{what} has the shape {list(tensor.meta.shape)}, not {list(shape)}")
    return tensor
