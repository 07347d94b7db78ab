"""Python values with holes where a Program holds the tensors."""

from __future__ import annotations

import copy
import enum
import types
from collections.abc import Callable, Container, Iterator
from typing import Any, NoReturn

from piragua._src.control.values import is_data
from piragua._src.dispatch import Tensor
from piragua._src.jit.libraries import is_library
from piragua._src.nn.layer import Layer

HOLE = object()
MISSING = object()  # the value of a variable, an attribute or a key that is not there


class Undecided:
    """What a variable holds when its kind depends on a tensor. It is an error only if used."""

    __slots__ = ("reason",)

    def __init__(self, subject: str, a: Any, b: Any) -> None:
        self.reason = f"{subject} is {_kind(a)} or {_kind(b)}, depending on the value of a tensor"

    def refuse(self, *_: Any) -> NoReturn:
        """Raise the error."""
        raise TypeError(self.reason)

    __getattr__ = __getitem__ = __call__ = __bool__ = __iter__ = __len__ = __str__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __neg__ = __lt__ = __gt__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __eq__ = __ne__ = __hash__ = refuse


def _kind(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype.label} tensor of shape {list(value.meta.shape)}"
    if isinstance(value, (list, tuple, dict)):
        return f"a {type(value).__name__} of {len(value)}"
    return "a tensor" if value is HOLE else "not set" if value is MISSING else f"{value!r:.40}"


def is_record(value: Any) -> bool:
    """Tell whether `value` is an object of the user's that keeps its state in attributes."""
    opaque = (Tensor, Undecided, type, enum.Enum, types.ModuleType, types.FunctionType)
    if isinstance(value, opaque) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, types.SimpleNamespace) or not is_library(type(value).__module__)


def holds_tensors(value: Any) -> bool:
    """Tell whether `value` is an object of ours whose attributes may be tensors."""
    return getattr(type(value), "_holds_tensors", False)


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    has_fields = is_record(value) or holds_tensors(value)
    return vars(value) if has_fields and not isinstance(value, Layer) else None


def _rebuilt(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, list):
        return list(parts.values())
    if isinstance(value, tuple):
        items = parts.values()
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    twin = copy.copy(value)
    fields = twin if isinstance(twin, dict) else vars(twin)
    for key, part in parts.items():  # a dict's own `update` may be disabled, or skip its checks
        fields[key] = part
    return twin


def replaced(value: Any, function: Callable[[Any], Any], opaque: Container[int] = ()) -> Any:
    """Apply `function` to each leaf. An object whose id is in `opaque` counts as a leaf.

    Lists and dicts are always new. Another object is kept if nothing in it changes.
    """
    return _replaced(value, function, opaque, set())


# A recursive closure would be a cycle, and would keep the tensors of each call until a collection.
def _replaced(
    item: Any, function: Callable[[Any], Any], opaque: Container[int], entered: set[int]
) -> Any:
    parts = None if id(item) in opaque or id(item) in entered else _parts(item)
    if parts is None:
        return function(item)
    entered.add(id(item))
    new = {key: _replaced(part, function, opaque, entered) for key, part in parts.items()}
    entered.remove(id(item))
    is_same = all(new[key] is part for key, part in parts.items())
    return item if is_same and type(item) not in (list, dict) else _rebuilt(item, new)


def found_in(value: Any, kind: Any, opaque: Container[int] = ()) -> list[Any]:
    """Return the leaves of `value` that are instances of `kind`."""
    found = []

    def note(leaf: Any) -> Any:
        if isinstance(leaf, kind):
            found.append(leaf)
        return leaf

    replaced(value, note, opaque)
    return found


def hollowed(value: Any, kind: Any = Tensor, opaque: Container[int] = ()) -> Any:
    """Return `value` with a hole for each instance of `kind`."""
    return replaced(value, lambda leaf: HOLE if isinstance(leaf, kind) else leaf, opaque)


def filled(template: Any, values: Iterator[Any], opaque: Container[int] = ()) -> Any:
    """Return `template` with the next of `values` in each hole."""
    return replaced(template, lambda leaf: next(values) if leaf is HOLE else leaf, opaque)


def at_holes(template: Any, value: Any) -> list[Any]:
    """Return what `value` has where `template` has holes, or None where it has nothing."""
    if template is HOLE:
        return [None if value is MISSING else value]
    parts = None if template is value else _parts(template)
    own = (_parts(value) or {}) if parts else {}
    if not parts:
        return []
    if not own:
        return [None for leaf in found_in(template, object) if leaf is HOLE]
    return [leaf for key, part in parts.items() for leaf in at_holes(part, own[key])]


def widened(template: Any, value: Any, subject: str, fits: Callable[[Any, Any], bool]) -> Any:
    """Return a template that covers `value` too: the same object, if it already does.

    `fits` tells whether two tensors can share a hole.
    """
    if template is value or isinstance(template, Undecided):
        return template
    if isinstance(value, Undecided):
        return value
    if template is MISSING or value is MISSING:
        return hollowed(value if template is MISSING else template)
    if template is HOLE:
        return HOLE if is_data(value) else Undecided(subject, template, value)
    if type(template) is type(value) and isinstance(value, (int, float, str)) and template == value:
        return template
    if is_data(template) and is_data(value):
        both = isinstance(template, Tensor) and isinstance(value, Tensor)
        return Undecided(subject, template, value) if both and not fits(template, value) else HOLE
    parts, others = _parts(template), _parts(value)
    kinds = {tuple if isinstance(x, (list, tuple)) else type(x) for x in (template, value)}
    if parts is None or others is None or len(kinds) > 1 or parts.keys() != others.keys():
        return Undecided(subject, template, value)
    new = {key: widened(part, others[key], subject, fits) for key, part in parts.items()}
    return template if all(new[key] is parts[key] for key in new) else _rebuilt(template, new)
