"""`Layer`: a function with parameters, buffers and sublayers."""

from __future__ import annotations

import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from piragua._src.autograd.leaves import clear_grad
from piragua._src.core import dtypes
from piragua._src.core.errors import ArgumentError, DTypeError
from piragua._src.core.names import unique_name
from piragua._src.core.places import Place
from piragua._src.dispatch import Tensor, devices, wrap
from piragua._src.dispatch.keywords import public_method, public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.formats.rearranging import Rearrangement
from piragua._src.nn.hooks import HookRemoveHelper, Hooks, call_with_hooks
from piragua._src.nn.parameter import Parameter, make_parameter
from piragua._src.nn.shards import ShardedWeight
from piragua._src.ops.basic import as_type, detach, from_data

Self = TypeVar("Self", bound="Layer")
REGISTRIES = ("_parameters", "_sub_layers", "_buffers")
_takes_recurse = public_with(recurse="include_sublayers")


class IncompatibleKeys(NamedTuple):
    """What a state dict lacked, and what it had too much."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Helper:
    """What Paddle's layers, and packages built on them, ask for the default dtype."""

    @staticmethod
    def get_default_dtype() -> str:
        return dtypes.default_float().label


def _snake_case(name: str) -> str:
    """Return `conv2d_transpose` for `Conv2DTranspose`, and `re_lu` for `ReLU`, as Paddle does."""
    return re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Layer:
    """The base of all layers. A Parameter, Layer or Tensor that is set on it is registered."""

    _helper = _Helper()
    _cast_to_low_precision = True

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        self.training = True
        self._full_name = unique_name(name_scope or _snake_case(type(self).__name__))
        self._dtype = dtype
        self._parameters: dict[str, Any] = OrderedDict()
        self._sub_layers: dict[str, Any] = OrderedDict()
        self._buffers: dict[str, Any] = OrderedDict()
        self._non_persistable_buffer_names_set: set[str] = set()
        self._forward_pre_hooks = Hooks()
        self._forward_post_hooks = Hooks()
        self._state_dict_hooks = Hooks()

    # Calling

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        """Run `forward` and the hooks."""
        if state.convert is not None:
            return state.convert.call_layer(self, inputs, kwargs)
        if self._forward_pre_hooks or self._forward_post_hooks:
            return call_with_hooks(self, self.forward, inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the layer's result. Subclasses define it."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def backward(self, *inputs: Any) -> Any:
        """Refuse: gradients follow from `forward`. `PyLayer` is for one that is written by hand."""
        raise ValueError("a Layer has no backward of its own: call backward on its result")

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before `forward`. It may return other inputs."""
        return self._forward_pre_hooks.add(hook, prepend, with_kwargs)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs, outputs)` after `forward`. It may return other outputs."""
        return self._forward_post_hooks.add(hook, prepend, with_kwargs, always_call)

    register_forward_hook = register_forward_post_hook

    def train(self: Self, mode: bool = True) -> Self:
        """Put this layer and all below it in training mode or, with False, in evaluation mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, not {type(mode).__name__}")
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self: Self) -> Self:
        """Put this layer and all below it in evaluation mode."""
        return Layer.train(self, False)

    # Members

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for registry in REGISTRIES:
            if name in own.get(registry, ()):
                return own[registry][name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        held = next((key for key in REGISTRIES if name in own.get(key, ())), None)
        wanted = _registry_for(value)
        if isinstance(getattr(type(self), name, None), property) or not (held or wanted):
            object.__setattr__(self, name, value)
            return
        if held and value is not None and _priority(wanted) > _priority(held):
            kind = {"_parameters": "Parameter", "_sub_layers": "Layer", "_buffers": "Tensor"}[held]
            raise TypeError(f"{name!r} takes a {kind} or None, not {type(value).__name__}")
        registry = self._registry(wanted or held or "")
        own.pop(name, None)
        if held and wanted and held != wanted:
            delattr(self, name)
        if wanted == "_buffers" and name not in registry:
            self._non_persistable_buffer_names_set.add(name)
        registry[name] = value

    def __delattr__(self, name: str) -> None:
        for registry in REGISTRIES:
            if name in self.__dict__.get(registry, ()):
                del self.__dict__[registry][name]
                self._non_persistable_buffer_names_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers, *self._buffers]

    def _registry(self, registry: str) -> dict[str, Any]:
        if registry not in self.__dict__:
            raise ValueError(f"{type(self).__name__} must call super().__init__() first")
        return self.__dict__[registry]

    def _register(self, registry: str, name: str, value: Any, kind: Any) -> None:
        members = self._registry(registry)
        if not isinstance(name, str):
            raise TypeError(f"the name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"the name {name!r} is empty or has a dot")
        if name not in members and hasattr(self, name):
            raise KeyError(f"the attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} takes a {kind.__name__} or None, not {type(value).__name__}")
        members[name] = value

    def create_parameter(
        self,
        shape: Any,
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Any = None,
        device: Any = None,
    ) -> Any:
        """Return a new parameter that is named after this layer, or None if `attr` is False."""
        with devices.using(devices.chosen(device)):
            return make_parameter(self._full_name, shape, attr, dtype, is_bias, default_initializer)

    def create_tensor(
        self, name: str | None = None, persistable: bool | None = None, dtype: Any = None
    ) -> Tensor:
        """Return an empty tensor that is named after this layer, to be assigned to later."""
        tensor: Any = wrap(np.zeros(0, dtypes.as_dtype(dtype or "float32").numpy))
        full_name = f"{self._full_name}.{name or '_generated_var'}"
        tensor.name = full_name if name else unique_name(full_name)
        tensor.persistable = bool(persistable)
        return tensor

    create_variable = create_tensor

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Register `parameter` under `name`, and return it."""
        self._register("_parameters", name, parameter, Parameter)
        return parameter

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Register `param` under `name`."""
        self.add_parameter(name, param)

    @public_method(persistent="persistable")
    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Register a tensor that is not trained. A persistable one is part of `state_dict`."""
        self._register("_buffers", name, tensor, Tensor)
        transient = self._non_persistable_buffer_names_set
        (transient.discard if persistable else transient.add)(name)

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Register `sublayer` under `name`, and return it."""
        if not isinstance(sublayer, Layer | None):
            raise ArgumentError(f"a sublayer must be a Layer, not {type(sublayer).__name__}")
        self._registry("_sub_layers")[name] = sublayer
        return sublayer

    def add_module(self, name: str, module: Layer | None) -> None:
        """Register the sublayer `module` under `name`."""
        self.add_sublayer(name, module)

    register_module = add_module

    def _find(self, target: str, kind: Any) -> Any:
        path, _, name = target.rpartition(".")
        found = getattr(self.get_sublayer(path), name)
        if not isinstance(found, kind):
            raise AttributeError(f"{target!r} is not a {kind.__name__}")
        return found

    def get_sublayer(self, target: str) -> Layer:
        """Return the layer at a dotted path."""
        return self._find(target, Layer) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at a dotted path."""
        return self._find(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        buffers = self.get_sublayer(path)._buffers
        if name not in buffers:
            raise AttributeError(f"{target!r} is not a buffer")
        return buffers[name]

    @public_method(module="layer")
    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put `layer` at a dotted path. With `strict`, there must be one there already."""
        if not target or not isinstance(layer, Layer):
            raise ValueError("set_sublayer: needs a path and a Layer")
        path, _, name = target.rpartition(".")
        parent = self.get_sublayer(path)
        if strict or hasattr(parent, name):
            parent.get_sublayer(name)
        setattr(parent, name, layer)

    get_submodule = get_sublayer
    set_submodule = set_sublayer

    # Walking

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """Yield each direct sublayer once, with its name."""
        seen = {id(None)}
        for name, layer in self._sub_layers.items():
            if id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator[Layer]:
        """Yield each direct sublayer once."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """Yield the layers below this one with their dotted paths, but none in `layers_set`."""
        seen = set() if layers_set is None else layers_set
        if self in seen:
            return
        if remove_duplicate:
            seen.add(self)
        if include_self:
            yield prefix, self
        for name, layer in self._sub_layers.items():
            if layer is not None:
                path = _joined(prefix, name)
                yield from layer.named_sublayers(path, True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """Return the layers below this one."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_modules(
        self, memo: set[Layer] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """Yield this layer and those below it, with their dotted paths."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """Yield this layer and those below it."""
        return (layer for _, layer in self.named_modules())

    def _named_tensors(
        self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        below = self.named_sublayers(prefix, True, None, remove_duplicate)
        seen = {id(None)}
        for path, layer in below if recurse else [(prefix, self)]:
            for name, tensor in getattr(layer, registry).items():
                if id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield _joined(path, name), tensor

    @_takes_recurse
    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted paths."""
        return self._named_tensors("_parameters", prefix, include_sublayers, remove_duplicate)

    @_takes_recurse
    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Return the parameters, each once."""
        return [value for _, value in self.named_parameters(include_sublayers=include_sublayers)]

    @_takes_recurse
    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted paths."""
        return self._named_tensors("_buffers", prefix, include_sublayers, remove_duplicate)

    @_takes_recurse
    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """Return the buffers, each once."""
        return [value for _, value in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self: Self, fn: Callable[[Layer], Any]) -> Self:
        """Call `fn` on each layer below this one, children first, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    # Gradients

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Set the gradient of each parameter to zero or, without `set_to_zero`, drop it."""
        for parameter in self.parameters():
            clear_grad(parameter, set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradient of each parameter or, without `set_to_none`, set it to zero."""
        self.clear_gradients(not set_to_none)

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        """Make all parameters trainable, or none."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    # State

    def register_state_dict_hook(self, hook: Callable[..., Any]) -> HookRemoveHelper:
        """Call `hook(state_dict)` once this layer's part is in it. It may return another."""
        return self._state_dict_hooks.add(hook)

    def _state_entries(
        self, found: Any, recurse: bool, prefix: str, use_hook: bool, keep_vars: bool, every: bool
    ) -> dict[str, Tensor]:
        found = OrderedDict() if found is None else found
        transient = () if every else self._non_persistable_buffer_names_set
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if tensor is not None and name not in transient:
                found[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, layer in self._sub_layers.items() if recurse else ():
            if layer is not None:
                layer._state_entries(found, True, f"{prefix}{name}.", use_hook, keep_vars, every)
        for hook in self._state_dict_hooks.values() if use_hook else ():
            replaced = hook(found)
            found = found if replaced is None else replaced
        return found

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
        *,
        prefix: str = "",
    ) -> dict[str, Tensor]:
        """Return the parameters and persistable buffers by dotted path. They are not copies."""
        options = include_sublayers, prefix + structured_name_prefix, use_hook, keep_vars
        return self._state_entries(destination, *options, every=False)

    def sharded_state_dict(self, structured_name_prefix: str = "") -> dict[str, ShardedWeight]:
        """Return `state_dict` as shards. Each is a whole weight, unless a layer overrides this."""
        own = self.state_dict(None, False, structured_name_prefix)
        shards = {
            key: ShardedWeight(key, x, x.meta.shape, x.meta.shape, (0,) * x.ndim)
            for key, x in own.items()
        }
        for name, layer in self._sub_layers.items():
            if layer is not None:
                shards |= layer.sharded_state_dict(f"{structured_name_prefix}{name}.")
        return shards

    def to_static_state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """Return `state_dict` with the buffers that are not persistable too."""
        options = include_sublayers, structured_name_prefix, use_hook, keep_vars
        return self._state_entries(destination, *options, every=True)

    def full(
        self, aoa_config: Any = None, *, memory_growth_threshold: int | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the weights one at a time, as the statements of `aoa_config` rearrange them."""

        shards = self.sharded_state_dict()
        for key, shard in shards.items():
            if tuple(shard.local_shape) != tuple(shard.global_shape):
                raise NotImplementedError(f"full: {key} is divided among ranks")
        weights = {key: shard.local_tensor for key, shard in shards.items()}
        return Rearrangement(weights, aoa_config).take() if aoa_config else iter(weights.items())

    def get_extra_state(self) -> Any:
        """Return state that is not a tensor. Only subclasses that define this have any."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values in, and return the keys that were missing and those that were not used.

        A value of the wrong shape is skipped with a warning. An error leaves the layer as it was.
        """
        missing, used, copies = [], set(), []
        with using(tracer=None, grad_enabled=False):
            for path, target in self._state_entries(None, True, "", False, True, False).items():
                key = path if use_structured_name else str(target._name)
                problem = _mismatch(key, state_dict.get(key), target)
                if problem:
                    warnings.warn(f"Skip loading for {path}. {problem}", stacklevel=2)
                    missing.append(key)
                else:
                    used.add(key)
                    copies.append((target, state_dict[key]))
            for target, value in copies:
                overwrite(target, detach(value) if isinstance(value, Tensor) else from_data(value))
        return missing, [key for key in state_dict if key not in used]

    set_dict = load_dict = set_state_dict

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Do `set_state_dict`. With `strict`, a missing or an unexpected key is an error."""
        if assign:
            raise NotImplementedError("load_state_dict: assign is not supported; values are copied")
        keys = IncompatibleKeys(*self.set_state_dict(state_dict))
        if strict and any(keys):
            problems = zip(("Missing", "Unexpected"), keys, strict=True)
            listed = "; ".join(f"{kind} key(s): {names}" for kind, names in problems if names)
            raise RuntimeError(f"the state_dict does not fit {type(self).__name__}. {listed}")
        return keys

    # Dtypes and devices

    def _cast_tensors(
        self: Self, dtype: Any, excluded: Any = (), integers_too: bool = False
    ) -> Self:
        dtype = dtypes.as_dtype(dtype)
        excluded = [excluded] if isinstance(excluded, type) else list(excluded or ())
        with using(tracer=None, grad_enabled=False):
            for layer in self.sublayers(include_self=True):
                if type(layer) in excluded:
                    continue
                layer._dtype = dtype
                tensors = [*layer.parameters(False), *layer.buffers(False)]
                tensors += [tensor._grad for tensor in tensors if tensor._grad is not None]
                for tensor in tensors:
                    if tensor.dtype is not dtype and (integers_too or tensor.dtype.kind == "f"):
                        overwrite(tensor, as_type(tensor, dtype), rebind=True)
        return self

    def to(
        self: Self,
        device: Any = None,
        dtype: Any = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Move the parameters and buffers to `device`, and convert the floats to `dtype`."""
        if isinstance(device, dtypes.DType) and dtype is None:
            device, dtype = None, device
        if device is not None:
            number = devices.chosen(device)
            for tensor in (*self.parameters(), *self.buffers()):
                devices.move(tensor, number)
        return self if dtype is None else self._cast_tensors(dtype)

    def cpu(self: Self) -> Self:
        """Move the parameters and buffers to the host."""
        return self.to("cpu")

    def cuda(self: Self, device: Place | int | None = None) -> Self:
        """Move the parameters and buffers to a GPU."""
        return self.to("gpu" if device is None else device)

    def astype(self: Self, dtype: Any = None) -> Self:
        """Convert the float parameters and buffers to `dtype`."""
        return self._cast_tensors(dtype)

    def double(self: Self) -> Self:
        """Convert the float parameters and buffers to float64."""
        return self._cast_tensors(dtypes.float64)

    def half(self: Self) -> Self:
        """Convert the float parameters and buffers to float16."""
        return self._cast_tensors(dtypes.float16)

    def float16(self: Self, excluded_layers: Any = None) -> Self:
        """Convert the floats to float16, except in layers of the given classes."""
        return self._cast_tensors(dtypes.float16, excluded_layers)

    def bfloat16(self: Self, excluded_layers: Any = None) -> Self:
        """Convert the floats to bfloat16, except in layers of the given classes."""
        return self._cast_tensors(dtypes.bfloat16, excluded_layers)

    def float(self: Self, excluded_layers: Any = None) -> Self:
        """Convert the floats to float32, except in layers of the given classes."""
        return self._cast_tensors(dtypes.float32, excluded_layers)

    def type(self: Self, dst_type: Any) -> Self:
        """Convert all parameters and buffers, integers too, to `dst_type`."""
        return self._cast_tensors(dst_type, integers_too=True)

    # Describing

    def full_name(self) -> str:
        """Return the automatic name, such as `linear_0`."""
        return self._full_name

    def extra_repr(self) -> str:
        """Return the settings to show in `repr`."""
        return ""

    def __repr__(self) -> str:
        def indented(text: str) -> str:
            return text.replace("\n", "\n  ")

        settings = self.extra_repr()
        inside = indented(f"\n{settings}") + "\n" if "\n" in settings else settings
        members = "".join(f"\n({name}): {layer!r}" for name, layer in self._sub_layers.items())
        return f"{type(self).__name__}({inside}{indented(members)}{members[:1]})"


def _registry_for(value: Any) -> str | None:
    if isinstance(value, Tensor):
        return "_parameters" if isinstance(value, Parameter) else "_buffers"
    return "_sub_layers" if isinstance(value, Layer) else None


def _priority(registry: str | None) -> int:
    """A member can be replaced by one of its own kind, or of a kind that comes earlier."""
    return (*REGISTRIES, None).index(registry)


def _mismatch(key: str, value: Any, target: Tensor) -> str | None:
    """Say why `value` must be skipped, if it must. Refuse one that cannot be meant."""
    if value is None:
        return f"{key} is not found in the provided dict."
    if not isinstance(value, (Tensor, np.ndarray, np.generic)):
        raise ArgumentError(f"{key} must be a Tensor or an array, not {type(value).__name__}")
    found = list(value.meta.shape if isinstance(value, Tensor) else value.shape)
    wanted = target.meta
    if found != list(wanted.shape):
        return f"{key} has the shape {found}, but the expected shape is {list(wanted.shape)}."
    if (dtype := dtypes.as_dtype(value.dtype)) is not wanted.dtype:
        raise DTypeError(f"{key} is {dtype.label}, but the layer holds {wanted.dtype.label}")
    return None
