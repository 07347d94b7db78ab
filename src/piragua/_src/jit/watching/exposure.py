"""Journals all that code may do with a value, where what it really does cannot be seen.

That is the case for a library's function, and for a function of the user's that has no source.
"""

from __future__ import annotations

import builtins
import collections
import functools
import operator
import types
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.jit import preamble
from piragua._src.jit.libraries import is_library, is_pure, is_user_function, module_of
from piragua._src.jit.modes import Tracing, unobserved
from piragua._src.jit.semantics.sequences import Grown
from piragua._src.jit.semantics.templates import Undecided, holds_tensors
from piragua._src.jit.watching.journal import Journal
from piragua._src.jit.watching.objects import (
    BOUND_METHODS,
    COLLECTIONS,
    SCALARS,
    attributes_of,
    is_immutable,
    is_python_class,
    is_transparent,
    members_of,
    names_in,
    nested_code,
)
from piragua._src.jit.watching.slots import (
    AllItems,
    ClassAttribute,
    ClosureCell,
    DeclaredAttribute,
    Entry,
    Slot,
)
from piragua._src.nn.hooks import Hooks
from piragua._src.nn.layer import REGISTRIES, Layer

# All that the methods of `Layer` itself use of a subclass's instance.
_LAYER_STATE = (
    *(*REGISTRIES, "training", "_dtype", "_non_persistable_buffer_names_set"),
    *("_forward_pre_hooks", "_forward_post_hooks", "_state_dict_hooks"),
)
_PLAIN_CONTAINERS = frozenset({tuple, dict, *COLLECTIONS})
_INERT = SCALARS | {Symbolic}  # there is nothing to journal of these
_REFLECTING = {"getattr", "hasattr", "setattr", "delattr", "vars", "__dict__"}
_DESCRIPTORS = (
    *(property, classmethod, staticmethod),
    *(types.MemberDescriptorType, types.GetSetDescriptorType),
)


def attribute_slots(journal: Journal, owner: Any, name: str) -> list[Slot]:
    """Return the places where Python looks for an attribute, first those of `owner` itself."""
    slots: list[Slot] = []
    kind = type(owner)
    classes = (*owner.__mro__, *kind.__mro__) if isinstance(owner, type) else kind.__mro__
    if isinstance(owner, types.ModuleType):
        journal.outermost().know(owner)
    if is_python_class(kind):
        journal.read_class(owner)
    if name in members_of(kind):
        slots.append(DeclaredAttribute(owner, name))
    elif (own := attributes_of(owner)) is not None:
        slots.append(Entry(own, name))
        if isinstance(owner, Layer):
            for registry in filter(own.__contains__, REGISTRIES):
                journal.read(Entry(own, registry))
                slots.append(Entry(own[registry], name))
    for base in filter(is_python_class, classes):
        journal.outermost().know(base)
        slots.append(ClassAttribute(base, name))
        if name in vars(base):
            break
    return slots


def expose_items(tracing: Tracing, value: Any) -> None:
    """Journal going through the items of `value`, without looking into them."""
    if isinstance(value, dict):
        tracing.journal.read_dict(value)
    elif isinstance(value, COLLECTIONS):
        tracing.journal.read(AllItems(value))
    elif not isinstance(value, (tuple, frozenset)):
        expose(tracing, value)


def expose_wholly(tracing: Tracing, *values: Any) -> None:
    """Do `expose` for a library that, unlike piragua, may read any attribute of a Layer."""
    walk = _Walk(tracing)
    walk.opens_layers = True
    walk.go(values)


def expose(tracing: Tracing, *values: Any) -> None:
    """Journal what a pure function of a library may do with `values`."""
    _Walk(tracing).go(values)


def expose_attributes(tracing: Tracing, owner: Any) -> None:
    """Journal what a library's method may do with the object that it is called on."""
    walk = _Walk(tracing)
    walk.go([owner])
    walk.go(walk.attributes(owner), through_attribute=True)


def _pending(values: Iterable[Any], is_attribute: bool) -> list[tuple[Any, bool]]:
    return [(value, is_attribute) for value in values if type(value) not in _INERT]


class _Walk:
    """Goes through all that can be reached from some values."""

    opens_layers = False

    def __init__(self, tracing: Tracing) -> None:
        self.tracing = tracing
        self.seen: dict[int, object] = {}

    @property
    def journal(self) -> Journal:
        return self.tracing.journal

    def go(self, values: Iterable[Any], through_attribute: bool = False) -> None:
        if pending := _pending(values, through_attribute):
            with unobserved():
                self._go(pending)

    def _go(self, pending: list[tuple[Any, bool]]) -> None:
        while pending:
            value, is_attribute = pending.pop()
            if is_immutable(value) or id(value) in self.seen:
                continue
            self.seen[id(value)] = value
            if value is type or value is sum:  # they would see that a Reading is no plain number
                preamble.require_known()
            if self.tracing.records and (value is id or value is hash):
                self.tracing.decline("it may depend on the identity of an argument")
            kind = type(value)
            if kind in _PLAIN_CONTAINERS:  # they have no attributes
                pending += _pending(self.items(value), is_attribute)
            elif kind is Undecided:
                if not is_attribute:
                    value.refuse()
            elif issubclass(kind, Tensor) and not holds_tensors(value):
                continue
            elif issubclass(kind, np.ndarray):
                self.array(value)
            elif issubclass(kind, (type, types.ModuleType)):
                pending += _pending(self.namespace(value), True)
            elif kind is Grown:
                iter(value)
            elif kind is Hooks and not value:
                self.journal.read_dict(value)
            elif is_transparent(kind) or issubclass(kind, tuple):
                pending += _pending(self.items(value), is_attribute)
                pending += _pending(self.inside(value), True)
            elif issubclass(kind, _DESCRIPTORS):
                continue
            elif callable(value) or kind is slice:
                pending += _pending(self.function(value, is_attribute), is_attribute)
            elif self.minds_opaque(is_attribute) and self.journal.knowing(value):
                self.tracing.doubt(f"it uses a {kind.__name__}, whose state cannot be watched")

    def minds_opaque(self, is_attribute: bool) -> bool:
        """Libraries use the iterators that they are given, not those that objects hold."""
        return not is_attribute

    def array(self, array: Any) -> None:
        if array.dtype.hasobject and self.journal.knowing(array):
            self.tracing.doubt("it uses an array of objects")
        elif not array.dtype.hasobject:
            self.journal.read_array(array)

    def items(self, value: Any) -> Collection[Any]:
        if isinstance(value, dict):
            self.journal.read_dict(value)
            factory = value.default_factory if isinstance(value, collections.defaultdict) else None
            return [*dict.keys(value), *dict.values(value), factory]
        if isinstance(value, COLLECTIONS):
            self.journal.read(slot := AllItems(value))
            return slot.get()
        return value if isinstance(value, (tuple, frozenset)) else ()

    def inside(self, value: Any) -> list[Any]:
        if self.opens_layers:
            return self.attributes(value)
        if isinstance(value, Layer) and not is_library(type(value).__module__):
            return self.named(value, _LAYER_STATE)  # its own code reads the rest
        if isinstance(value, Layer) and self.journal.has_read_dict(vars(value)):
            return []  # and so all below it too, when the layer around it was called
        return self.attributes(value)

    def attributes(self, value: Any) -> list[Any]:
        own, members = attributes_of(value) or {}, members_of(type(value))
        self.journal.read_dict(own)
        return [*own.values(), *self.named(value, members)] if members else [*own.values()]

    def named(self, owner: Any, names: Iterable[str]) -> list[Any]:
        slots = [slot for name in names for slot in attribute_slots(self.journal, owner, name)]
        for slot in slots:
            self.journal.read(slot)
        return [slot.get() for slot in slots]

    def namespace(self, value: Any) -> list[Any]:
        if isinstance(value, type) and is_library(value.__module__):
            self.check_pure(value, is_attribute=False)
        return []

    def function(self, value: Any, is_attribute: bool) -> list[Any]:
        """Return what a library can reach by calling `value`. The user's code speaks for itself."""
        if isinstance(value, slice):
            return [value.start, value.stop, value.step]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if is_user_function(getattr(value, "__func__", value)):
            enter(self.journal, getattr(value, "__func__", value))
            return []
        self.check_pure(getattr(value, "__func__", value), is_attribute)
        return [value.__self__] if isinstance(value, BOUND_METHODS) else []

    def check_pure(self, function: Any, is_attribute: bool) -> None:
        if self.minds_opaque(is_attribute) and not is_pure(function):
            self.tracing.doubt(impurity(function))


def impurity(function: object) -> str:
    """Return the reason to give for a call that is not known to be pure."""
    name = getattr(function, "__qualname__", type(function).__name__)
    module = module_of(function).replace("._src", "").lstrip("_")
    name = name if module in ("builtins", "None") else f"{module}.{name}"
    return f"it calls {name}, which may have effects or give another value each time"


class Unseen(_Walk):
    """Journals for the user's code that is not rewritten, by the names that occur in it."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._names: set[str] = set()
        self._owners: dict[int, Any] = {}  # all that has been reached and has attributes

    def add(self, function: types.FunctionType, arguments: Iterable[Any]) -> None:
        """Journal a call that is about to run."""
        code, journal = function.__code__, self.journal
        journal.outermost().know(function.__globals__)
        global_names = names_in(code, "_GLOBAL")
        slots: list[Slot] = [Entry(function.__globals__, name) for name in global_names]
        slots += variables_of(function)
        for slot in slots:
            journal.read(slot)
        names = global_names - function.__globals__.keys()
        used = [vars(builtins).get(name) for name in sorted(names)]
        if names_in(code, "IMPORT_NAME") or "globals" in names:
            self.tracing.doubt(f"{code.co_name} reaches modules, and its source cannot be read")
        self._names |= _words(code)
        self.seen.clear()
        owners = list(self._owners.values())  # code that has them may now use other names
        self.go([*arguments, *(slot.get() for slot in slots), *used, *owners])

    def minds_opaque(self, is_attribute: bool) -> bool:
        return True

    def inside(self, value: Any) -> list[Any]:
        if is_library(type(value).__module__) or self._names & _REFLECTING:
            self._owners[id(value)] = value
            return [*self.attributes(value), *self.namespace(type(value))]
        state = _LAYER_STATE if isinstance(value, Layer) else ()
        return [*self.namespace(value), *self.named(value, state)]

    def namespace(self, value: Any) -> list[Any]:
        if isinstance(value, type) and is_library(value.__module__):
            return super().namespace(value)
        self._owners[id(value)] = value
        return self.named(value, sorted(self._names))


def variables_of(function: types.FunctionType) -> list[Slot]:
    """Return the variables that `function` shares with the functions around it."""
    pairs = zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
    return [ClosureCell(cell, name) for cell, name in pairs]


def enter(journal: Journal, function: types.FunctionType) -> None:
    """Get ready for `function` to run: it may assign variables that outlast it."""
    code = function.__code__
    journal.outermost().know(function.__globals__)
    if journal.is_first_call(function):
        definition = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
        journal.probe(functools.partial(definition, function), definition(function))
    for name in names_in(code, "STORE_GLOBAL", "DELETE_GLOBAL"):
        journal.watch(Entry(function.__globals__, name))
    assigned = names_in(code, "STORE_DEREF", "DELETE_DEREF")
    for slot in variables_of(function):
        if slot.key in assigned:
            journal.watch(slot)
        for region in journal.knowing(slot.holder):  # it hears of no read of a local variable
            if region.outer is not None:
                region.know(slot.get())


def _words(code: types.CodeType) -> set[str]:
    """Return what may be the names of attributes."""
    words = (word for part in nested_code(code) for word in (*part.co_names, *part.co_consts))
    return {word for word in words if isinstance(word, str) and word.isidentifier()}
