"""Python values with holes where a Program holds the tensors."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple, NoReturn

from piragua._src.control.values import is_data
from piragua._src.core.errors import UnknownValueError
from piragua._src.dispatch import Tensor
from piragua._src.jit.modes import current, running_line
from piragua._src.jit.semantics.numbers import StandsFor, is_number, number, role_of
from piragua._src.jit.watching.objects import (
    attributes_of,
    is_immutable,
    is_python_class,
    is_same,
    is_transparent,
    members_of,
)
from piragua._src.jit.watching.slots import MISSING, DeclaredAttribute, Entry
from piragua._src.nn.layer import Layer

HOLE = object()
NUMBER = object()  # a hole for what is a Python number in eager code


class Undecided:
    """What a variable holds when its kind depends on a tensor. It is an error only if used."""

    __slots__ = ("are_tensors", "line", "reason")

    def __init__(self, subject: str, a: Any, b: Any) -> None:
        self.reason = f"{subject} is {_kind(a)} or {_kind(b)}, depending on the value of a tensor"
        self.line = running_line()  # of the statement that a tensor decides
        self.are_tensors = isinstance(a, Tensor) and isinstance(b, Tensor)

    def refuse(self, *_: Any) -> NoReturn:
        """Raise the error, or have the call run eagerly."""
        if self.are_tensors and (tracing := current()):
            tracing.decline(self.reason)
        raise UnknownValueError(self.reason)

    __getattr__ = __getitem__ = __call__ = __bool__ = __iter__ = __len__ = __str__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __neg__ = __lt__ = __gt__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __eq__ = __ne__ = __hash__ = refuse


def _kind(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype.label} tensor of shape {list(value.meta.shape)}"
    if isinstance(value, (list, tuple, dict)):
        return f"a {type(value).__name__} of {len(value)}"
    if _is_hole(value):
        return "a tensor" if value is HOLE else "a number"
    return "not set" if value is MISSING else f"{value!r:.40}"


def _is_hole(value: Any) -> bool:
    return value is HOLE or value is NUMBER


def holds_tensors(value: Any) -> bool:
    """Tell whether `value` is an object of ours whose attributes may be tensors."""
    return getattr(type(value), "_holds_tensors", False)


class Field(NamedTuple):
    """The key of an attribute among the parts of an object, which may have items too."""

    name: str

    def __str__(self) -> str:
        return self.name


def parts_of(value: Any) -> dict[Any, Any] | None:
    """Return the items and the attributes of a container or of a record, and None for a leaf."""
    kind = type(value)
    if kind is tuple or kind is list:
        return dict(enumerate(value))
    if kind is dict:
        return value
    if issubclass(kind, (Tensor, Undecided, Layer)) and not holds_tensors(value):
        return None
    if is_immutable(value) or not is_transparent(kind) or issubclass(kind, (set, frozenset)):
        return None
    parts: dict[Any, Any] = {}
    if isinstance(value, dict):
        parts |= dict.items(value)
    elif isinstance(value, (list, tuple, collections.deque)):
        parts |= enumerate(value)
    fields = {name: DeclaredAttribute(value, name).get() for name in members_of(kind)}
    fields |= attributes_of(value) or {}
    return parts | {Field(name): part for name, part in fields.items() if part is not MISSING}


def rebuilt(value: Any, parts: dict[Any, Any]) -> Any:
    """Return an object like `value` with other parts. None of the user's code runs."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind(parts.values())
    if kind is dict:
        return parts
    items = {key: part for key, part in parts.items() if type(key) is not Field}
    base: Any = next(base for base in kind.__mro__ if not is_python_class(base))
    twin = base.__new__(kind, items.values()) if base is tuple else base.__new__(kind)
    if base is collections.deque:
        base.__init__(twin, items.values(), value.maxlen)
    elif base is list:
        base.extend(twin, items.values())
    elif base is collections.defaultdict:
        base.__init__(twin, value.default_factory)
    for key, part in parts.items():
        if type(key) is not Field:
            if isinstance(twin, dict):
                Entry(twin, key).set(part)
        elif key.name in members_of(kind):
            DeclaredAttribute(twin, key.name).set(part)
        else:
            Entry(attributes_of(twin), key.name).set(part)
    return twin


def replaced(value: Any, function: Callable[[Any], Any], opaque: Container[int] = ()) -> Any:
    """Apply `function` to each leaf. An object whose id is in `opaque` counts as a leaf.

    Every container and record is made anew, and one that occurs twice is made once.
    """
    return ObjectMap(function, lambda item: id(item) in opaque)(value)


class ObjectMap:
    """`trees.tree_map` for any object whose state is in its items and attributes.

    With `shares`, an object that occurs twice is made once. `made` lists the new ones.
    """

    __slots__ = ("_function", "_is_leaf", "_shares", "_twins", "made")

    def __init__(
        self, function: Callable[[Any], Any], is_leaf: Callable[[Any], bool], shares: bool = True
    ) -> None:
        self._function, self._is_leaf, self._shares = function, is_leaf, shares
        self._twins: dict[int, Any] = {}
        self.made: list[Any] = []

    def __call__(self, item: Any) -> Any:
        """Return `item` with the function applied to each leaf."""
        twins = self._twins
        if id(item) in twins:
            return self._function(item) if twins[id(item)] is MISSING else twins[id(item)]
        parts = None if self._is_leaf(item) else parts_of(item)
        if parts is None:
            return self._function(item)
        twins[id(item)] = MISSING  # an object that holds itself is a leaf there
        twin = twins[id(item)] = rebuilt(item, {key: self(part) for key, part in parts.items()})
        if not self._shares:
            del twins[id(item)]
        self.made.append(twin)
        return twin


def found_in(value: Any, kind: Any, opaque: Container[int] = ()) -> list[Any]:
    """Return the leaves that are instances of `kind`, in the order that `replaced` meets them."""
    found: list[Any] = []
    _add_leaves(value, opaque, {}, found)
    return [leaf for leaf in found if isinstance(leaf, kind)]


def _add_leaves(
    item: Any, opaque: Container[int], is_open: dict[int, bool], found: list[Any]
) -> None:
    if id(item) in is_open:
        if is_open[id(item)]:  # it holds itself
            found.append(item)
        return
    parts = None if id(item) in opaque else parts_of(item)
    if parts is None:
        found.append(item)
        return
    is_open[id(item)] = True
    for part in parts.values():
        _add_leaves(part, opaque, is_open, found)
    is_open[id(item)] = False


def structure_of(value: Any, kind: Any = Tensor, opaque: Container[int] = ()) -> Any:
    """Return `value` with a hole for each instance of `kind`."""
    return replaced(value, lambda leaf: HOLE if isinstance(leaf, kind) else leaf, opaque)


def filled(template: Any, values: Iterator[Any], opaque: Container[int] = ()) -> Any:
    """Return `template` with the next of `values` in each hole."""

    def fill(leaf: Any) -> Any:
        return next(values) if leaf is HOLE else number(next(values)) if leaf is NUMBER else leaf

    return replaced(template, fill, opaque)


def at_holes(template: Any, value: Any, opaque: Container[int] = ()) -> list[tuple[Any, Any]]:
    """Return each hole of `template`, with what `value` has there, or None where it has nothing."""
    if _is_hole(template):
        return [(template, None if value is MISSING else value)]
    parts = None if template is value or id(template) in opaque else parts_of(template)
    own = (parts_of(value) or {}) if parts else {}
    return [
        pair
        for key, part in (parts or {}).items()
        for pair in at_holes(part, own.get(key, MISSING), opaque)
    ]


class Widening:
    """Finds a template for the values that a variable has on several paths.

    `fits` tells whether two tensors can share a hole. The objects `known` were there before.
    """

    def __init__(
        self, subject: str, fits: Callable[[Any, Any], bool], known: Container[int]
    ) -> None:
        self._subject, self._fits, self._known = subject, fits, known
        self.merged: list[Any] = []  # the objects for which the template has a copy

    def __call__(self, template: Any, value: Any) -> Any:
        """Return a template that covers `value` too: the same object, if it already does."""
        if template is value or isinstance(template, Undecided):
            return template
        if isinstance(value, Undecided):
            return value
        if template is MISSING or value is MISSING:
            return self._structure_of(value if template is MISSING else template)
        if is_same(template, value):
            return template
        if (_is_hole(template) or is_data(template)) and is_data(value):
            return self._hole(template, value)
        parts, others = parts_of(template), parts_of(value)
        kinds = {tuple if isinstance(x, (list, tuple)) else type(x) for x in (template, value)}
        if parts is None or others is None or len(kinds) > 1 or parts.keys() != others.keys():
            return Undecided(self._subject, template, value)
        self.merged += [template, value]
        new = {key: self(part, others[key]) for key, part in parts.items()}
        return template if all(new[key] is parts[key] for key in new) else rebuilt(template, new)

    def _hole(self, template: Any, value: Any) -> Any:
        if (template is NUMBER or is_number(template)) and is_number(value):
            return NUMBER
        are_tensors = all(isinstance(x, Tensor) and not role_of(x) for x in (template, value))
        if are_tensors and not self._fits(template, value):
            return Undecided(self._subject, template, value)
        return HOLE

    def _structure_of(self, value: Any) -> Any:
        return ObjectMap(_as_hole, lambda item: id(item) in self._known, shares=False)(value)


def _as_hole(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor) or holds_tensors(leaf):
        return leaf
    return NUMBER if role_of(leaf) is StandsFor.NUMBER else HOLE
