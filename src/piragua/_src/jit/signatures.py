"""The arguments of a call, matched to an `input_spec`: its tensors, and a key for all the rest."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core.errors import require_type
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor
from piragua._src.jit.preamble import NUMBER_TYPES
from piragua._src.jit.records import RecordClasses
from piragua._src.jit.semantics.templates import holds_tensors, parts_of, rebuilt
from piragua._src.jit.watching.objects import Machinery, attributes_of, is_immutable, is_transparent
from piragua._src.ops.basic import from_data
from piragua._src.static.spec import InputSpec

_INPUTS = (Tensor, np.ndarray, InputSpec)
_MAX_ITEMS = 1024  # a longer list or dict is taken as one object, and guarded as far as it is read
_MAX_DEPTH = 16  # so is a record that lies deeper in another


def _is_input(value: Any) -> bool:
    return isinstance(value, _INPUTS) and not holds_tensors(value)  # a sparse tensor is a constant


def _is_nest(value: Any) -> bool:
    is_container = isinstance(value, (dict, list, tuple)) and is_transparent(type(value))
    return is_container and len(value) <= _MAX_ITEMS


def checked_spec(input_spec: Any) -> list[Any] | None:
    """Return an `input_spec` as a list, with an InputSpec for each example tensor."""
    require_type(input_spec, list | tuple | None, "input_spec must be a list")

    def described(leaf: Any) -> Any:
        return InputSpec(leaf.meta.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf

    return None if input_spec is None else tree_map(described, list(input_spec))


class Arguments:
    """One call's arguments. An InputSpec may stand for a tensor, if the call is only traced.

    `key` is equal for calls that differ in nothing but their `lengths` and `numbers`.
    """

    def __init__(
        self,
        signature: inspect.Signature,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        input_spec: Sequence[Any] | None = None,
        is_decorated: bool = False,
        classes: RecordClasses | None = None,
    ) -> None:
        self.args, self.kwargs = args, kwargs
        if kwargs and not is_decorated:  # a decorator can tell what is passed by name
            with contextlib.suppress(TypeError):  # the call will tell
                bound = signature.bind(*args, **kwargs)
                self.args, self.kwargs = bound.args, bound.kwargs
        self.tensors: list[Any] = []
        self.lengths: list[int] = []  # of all their axes, with -1 where `input_spec` has None
        self.numbers: list[Any] = []
        self.constants: list[Any] = []  # the objects that a trace knows by their identity
        self.containers: list[
            Any
        ] = []  # the tuples, lists, dicts and records that it gets copies of
        self.records: list[Any] = []  # those of them that `classes` has opened
        self.in_records: set[int] = set()  # the places in `containers` of records and their parts
        self.arrays: list[int] = []  # the places in `tensors` of those that came as arrays
        self._places: list[int] = []  # in `tensors`, of each argument that is one
        self._places_by_id: dict[int, int] = {}
        self._described: list[tuple[Any, ...]] = []
        self._classes = classes
        self._unopened = functools.partial(
            Arguments, signature, args, kwargs, input_spec, is_decorated
        )
        self._numbered: dict[int, int] = {}  # the order in which it met lists, dicts and records
        names = itertools.chain(_positional_names(signature), itertools.repeat("input"))
        specs = itertools.chain(input_spec or (), itertools.repeat(None))
        positional = tuple(map(self._key, self.args, specs, names))
        by_name = dict(zip(signature.parameters, input_spec or (), strict=False))
        named = tuple((k, self._key(value, by_name.get(k), k)) for k, value in self.kwargs.items())
        self.key: Hashable = positional, named

    def _key(self, value: Any, spec: Any, name: str, depth: int = 0) -> Any:
        """`depth` counts the containers from the outermost record around `value`, if any."""
        if type(value) in NUMBER_TYPES:
            self.numbers.append(value)
            return type(value)
        if _is_input(value) and (not depth or isinstance(value, Tensor)):
            return self._input_key(value, spec if isinstance(spec, InputSpec) else None, name)
        if id(value) in self._numbered:
            return Ellipsis, self._numbered[id(value)]  # the same again, which a change can tell
        if not _is_nest(value):
            if not self._opens(value, depth):
                return self._constant_key(value)
            self.records.append(value)
            depth += 1
        elif depth:
            depth += 1
        if not isinstance(value, tuple):
            self._numbered[id(value)] = len(self._numbered)
        specs = dict(enumerate(spec)) if isinstance(spec, (list, tuple)) else spec
        specs = specs if isinstance(specs, dict) else {}
        parts = (parts_of(value) or {}).items()
        keys = ((k, self._key(part, specs.get(k), f"{name}_{k}", depth)) for k, part in parts)
        key = type(value), tuple(keys)
        first = len(self.containers)
        self.containers += _holders(value)
        if depth:
            self.in_records.update(range(first, len(self.containers)))
        return key

    def _opens(self, value: object, depth: int) -> bool:
        has_room = depth < _MAX_DEPTH and len(self.records) < _MAX_ITEMS
        return has_room and self._classes is not None and self._classes.opens(value, depth > 0)

    def _constant_key(self, value: Any) -> tuple[object, object]:
        if isinstance(value, (float, complex, slice, np.inexact)):
            return type(value), repr(value)  # NaN equals itself here, and -0.0 is not 0.0
        if is_immutable(value) and not isinstance(value, Machinery):
            return type(value), value
        self.constants.append(value)
        if isinstance(value, types.MethodType):  # each lookup makes a new one
            return id(value.__func__), id(value.__self__)
        return type(value), value if isinstance(value, frozenset) else id(value)

    def _input_key(self, value: Any, spec: InputSpec | None, name: str) -> Hashable:
        place = self._places_by_id.setdefault(id(value), len(self.tensors))
        if not isinstance(value, Tensor):
            place = len(self.tensors)
        self._places.append(place)
        if isinstance(value, np.ndarray):
            value = from_data(value)
            self.arrays.append(place)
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
        self._described.append((shape, value.dtype, name, value.stop_gradient))
        if place < len(self.tensors):
            return place  # the same tensor again, which `is` and writes can tell
        self.tensors.append(value)
        self.lengths += shape
        return len(shape), value.dtype, value.stop_gradient, id(type(value))

    def specs(self) -> list[InputSpec]:
        """Return the description of each tensor."""
        firsts = (self._places.index(place) for place in range(len(self.tensors)))
        return [InputSpec(*self._described[first]) for first in firsts]

    def description(self, like: Description | None = None) -> Description:
        """Return the arguments without their data. That is quick, given those of the same `key`."""
        if self.records:  # they stay as they are, with their tensors
            return self._unopened().description()
        if like is not None:
            return Description(like.args, like.kwargs, self._described, self.numbers)
        whole = Description(self.args, self.kwargs, self._described, self.numbers)
        return Description(*whole.with_specs(), self._described, self.numbers)

    def with_inputs(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> Copier:
        """Return the arguments with other tensors and numbers."""
        inputs = (tensors[place] for place in self._places)
        return Copier(self.args, self.kwargs, inputs, iter(numbers), self.records)


class Description(NamedTuple):
    """The arguments of a call, for tracing it again: those of a like call, and what differs."""

    args: Sequence[Any]
    kwargs: dict[str, Any]
    tensors: Sequence[tuple[Any, ...]]  # the fields of an InputSpec for each
    numbers: Sequence[Any]

    def with_specs(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments with an InputSpec in place of each tensor."""
        specs = (InputSpec(*fields) for fields in self.tensors)
        copy = Copier(self.args, self.kwargs, specs, iter(self.numbers))
        return copy.args, copy.kwargs


class Copier:
    """A copy of some arguments, made in the order in which `Arguments` goes through them."""

    def __init__(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: Iterator[Any],
        numbers: Iterator[Any],
        records: Sequence[object] = (),
    ) -> None:
        self._inputs, self._numbers = inputs, numbers
        self._unmet = collections.deque(records)
        self._twins: dict[int, Any] = {}
        self.containers: list[Any] = []
        self.records: list[Any] = []
        self.args = list(map(self._copy, args))
        self.kwargs = {name: self._copy(value) for name, value in kwargs.items()}

    def _copy(self, value: Any, is_in_record: bool = False) -> Any:
        if type(value) in NUMBER_TYPES:
            return next(self._numbers)
        if _is_input(value) and (not is_in_record or isinstance(value, Tensor)):
            return next(self._inputs)
        if id(value) in self._twins:
            return self._twins[id(value)]
        is_record = bool(self._unmet) and value is self._unmet[0]
        if is_record:
            self._unmet.popleft()
        elif not _is_nest(value):
            return value
        is_shared = not isinstance(value, tuple)
        if is_shared:
            self._twins[id(value)] = value  # for one that holds itself
        parts = (parts_of(value) or {}).items()
        twin = rebuilt(value, {k: self._copy(x, is_in_record or is_record) for k, x in parts})
        if is_shared:
            self._twins[id(value)] = twin
        self.containers += _holders(twin)
        self.records += [twin] if is_record else []
        return twin


def _holders(container: object) -> list[object]:
    """Return the objects that have the slots of a container."""
    attributes = attributes_of(container)
    return [container] if attributes is None else [container, attributes]


def _positional_names(signature: inspect.Signature) -> Iterator[str]:
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield from (f"{parameter.name}_{number}" for number in itertools.count())
        yield parameter.name
