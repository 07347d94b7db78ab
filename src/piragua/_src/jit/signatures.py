"""The arguments of a call, matched to an `input_spec`: its tensors, and a key for all the rest."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import types
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core.errors import require_type
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Tensor
from piragua._src.jit.templates import holds_tensors
from piragua._src.ops.basic import from_data
from piragua._src.static.spec import InputSpec

_INPUTS = (Tensor, np.ndarray, InputSpec)
_PLAIN = (int, str, bytes, type(None), type(...), range, frozenset, np.generic, types.MethodType)


def _is_input(value: Any) -> bool:
    return isinstance(value, _INPUTS) and not holds_tensors(value)  # a sparse tensor is a constant


def checked_spec(input_spec: Any) -> list[Any] | None:
    """Return an `input_spec` as a list, with an InputSpec for each example tensor."""
    require_type(input_spec, list | tuple | None, "input_spec must be a list")

    def described(leaf: Any) -> Any:
        return InputSpec(leaf.meta.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf

    return None if input_spec is None else tree_map(described, list(input_spec))


class Call:
    """One call's arguments. An InputSpec may stand for a tensor, if the call is only traced."""

    def __init__(
        self,
        signature: inspect.Signature,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        input_spec: Sequence[Any] | None = None,
    ) -> None:
        self.args, self.kwargs = args, kwargs
        with contextlib.suppress(TypeError):  # a decorator may take others; the call will tell
            bound = signature.bind(*args, **kwargs)  # so that passing by name changes nothing
            self.args, self.kwargs = bound.args, bound.kwargs
        self.tensors: list[Any] = []
        self._described: list[tuple[Any, ...]] = []
        names = itertools.chain(_positional_names(signature), itertools.repeat("input"))
        specs = itertools.chain(input_spec or (), itertools.repeat(None))
        positional = tuple(map(self._key, self.args, specs, names))
        named = tuple((name, self._key(value, None, name)) for name, value in self.kwargs.items())
        self.key: Hashable = positional, named

    def _key(self, value: Any, spec: Any, name: str) -> Any:
        if _is_input(value):
            return self._input_key(value, spec if isinstance(spec, InputSpec) else None, name)
        if isinstance(value, dict):
            specs = spec if isinstance(spec, dict) else {}
            items = ((k, self._key(v, specs.get(k), f"{name}_{k}")) for k, v in value.items())
            return type(value), tuple(items)
        if isinstance(value, (list, tuple)):
            specs = dict(enumerate(spec)) if isinstance(spec, (list, tuple)) else {}
            parts = (self._key(v, specs.get(n), f"{name}_{n}") for n, v in enumerate(value))
            return type(value), tuple(parts)
        if isinstance(value, (float, complex, slice)):
            return type(value), repr(value)  # NaN equals itself here, and -0.0 is not 0.0
        return type(value), value if isinstance(value, _PLAIN) else id(value)

    def _input_key(self, value: Any, spec: InputSpec | None, name: str) -> Hashable:
        if isinstance(value, np.ndarray):
            value = from_data(value)
        if isinstance(value, InputSpec):
            spec, shape = spec or value, tuple(value.shape)
        else:
            shape = value.meta.shape
        if spec is not None:
            name = spec.name or name
            wanted = tuple(spec.shape)
            if len(wanted) != len(shape) or any(
                a not in (-1, b) for a, b in zip(wanted, shape, strict=True)
            ):
                shapes = f"{list(wanted)}, not {list(shape)}"
                raise ValueError(f"the input_spec of {name!r} has the shape {shapes}")
            shape = wanted
        self.tensors.append(value)
        self._described.append((shape, value.dtype, name, value.stop_gradient))
        return shape, value.dtype, value.stop_gradient

    def specs(self) -> list[InputSpec]:
        """Return the description of each tensor."""
        return [InputSpec(*fields) for fields in self._described]

    def constants(self) -> list[Any]:
        """Return the arguments, and their items, that are not tensors."""
        return [leaf for leaf in leaves((self.args, self.kwargs)) if not _is_input(leaf)]

    def with_tensors(self, tensors: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return the arguments with other tensors."""
        remaining = iter(tensors)
        arguments = (self.args, self.kwargs)
        return tree_map(lambda x: next(remaining) if _is_input(x) else x, arguments)


def _positional_names(signature: inspect.Signature) -> Iterator[str]:
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield from (f"{parameter.name}_{number}" for number in itertools.count())
        yield parameter.name
