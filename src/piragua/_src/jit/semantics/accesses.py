"""What rewritten code calls for its attributes, items and operators, so that all are journaled.

A container is not guarded when it is fetched, but when something looks into it, and then only as
far as that looks. So one key of a large dict costs one guard. Outside a tracing, all of this is
plain Python.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import operator
import sys
import types
from collections.abc import Callable, Iterator, MappingView
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core.errors import UnknownValueError
from piragua._src.core.readings import Reading, type_of
from piragua._src.dispatch import Array, Symbolic, Tensor
from piragua._src.dispatch.state import state
from piragua._src.jit.libraries import is_library, is_user_function
from piragua._src.jit.modes import Tracing, current, unobserved
from piragua._src.jit.semantics import numbers
from piragua._src.jit.semantics.handlers import handled as handled
from piragua._src.jit.semantics.handlers import suppressing
from piragua._src.jit.semantics.sequences import Indexed, grown, refuse_grown
from piragua._src.jit.semantics.templates import found_in, holds_tensors
from piragua._src.jit.watching.exposure import (
    attribute_slots,
    expose,
    expose_attributes,
    expose_items,
)
from piragua._src.jit.watching.objects import (
    COLLECTIONS,
    Machinery,
    attributes_of,
    is_immutable,
    is_transparent,
)
from piragua._src.jit.watching.slots import MISSING, AllItems, Entry, ListItem, Slot
from piragua._src.nn.layer import Layer
from piragua._src.tensor.properties import ElementCount

# What an array and a tensor agree on. These work on the result of `x.numpy()`.
_LIKE_AN_ARRAY = {"all", "any", "argmax", "argmin", "astype", "flatten", "item", "max", "mean"}
_LIKE_AN_ARRAY |= {"min", "ndim", "reshape", "shape", "size", "squeeze", "sum"}
# What the caller's own tensor may answer otherwise than the handle that stands for it.
_OF_THE_HANDLE = {"grad_fn", "inplace_version", "is_contiguous", "is_distributed", "is_leaf"}
_OF_THE_HANDLE |= {"name", "persistable", "strides"}
_SIZE = vars(Tensor)["size"]  # packages put their own in its place
_OF_ANY_ARRAY = {"dtype", "ndim", "shape", "size"}
_TRANSIENT = "_non_persistable_buffer_names_set"
_DICT_LOOKUPS = (dict.__getitem__, dict.get)


def callee(function: Any) -> Any:
    """Return what to call in place of `function`."""
    return function if state.convert is None else state.convert(function)


def named(slots: Callable[[str], Slot], name: str, value: Any) -> Any:
    """Report that a global or a free variable has been read, and return its value."""
    if tracing := current():
        tracing.journal.read(slots(name))
    return value


def imported(module: str, package: str | None, *names: str) -> None:
    """Report `from module import names`."""
    if current():
        for name in names:
            attribute(sys.modules[importlib.util.resolve_name(module, package)], name)


def used(value: Any) -> Any:
    """Report that anything about `value` may matter, and return it."""
    if tracing := current():
        expose(tracing, value)
    return value


def iterated(value: Any, is_loop: bool = False) -> Any:
    """Report going through `value`, and return it. Only a loop can if its length is unknown."""
    if tracing := current():
        expose_items(tracing, value)
        if not is_loop:
            refuse_grown(value)
    return value


def unpacked(value: Any, is_loop: bool = False) -> Any:
    """Report going through `value` and through its items, and return it."""
    if current() is None or isinstance(iterated(value, is_loop), Tensor):
        return value
    if isinstance(value, Iterator):
        return map(_unpacked_item, value)
    can_be_repeated = isinstance(value, (tuple, MappingView, *COLLECTIONS))
    for item in value if can_be_repeated else ():
        _unpacked_item(item)
    return value


def hashed(value: Any) -> Any:
    """Report that `value` becomes a key or a member of a set, and return it."""
    if tracing := current():
        expose(tracing, value)
        identified(value)
        tensors = found_in(value, Symbolic)
        if any(map(numbers.role_of, tensors)):
            raise UnknownValueError("a dict's key or a set's member needs the value of a tensor")
        if tensors:
            tracing.decline("it uses a tensor as a key of a dict or a member of a set")
    return value


def identified(value: Any) -> Any:
    """Report that the identity of `value`, or of any part of it, may matter, and return it."""
    if (tracing := current()) and tracing.records:
        tracing.note_identities(found_in(value, object, tracing.records))
    return value


def _unpacked_item(item: Any) -> Any:
    """Report the lists that an item is made of. Its other parts are only given names."""
    if isinstance(item, (list, tuple)):
        for part in iterated(item, is_loop=True):
            _unpacked_item(part)
    return item


def measured(value: Any) -> Any:
    """Report that the truth or the length of `value` matters, and return it."""
    tracing, kind = current(), type(value)
    if tracing is None or not (hasattr(kind, "__len__") or hasattr(kind, "__bool__")):
        return value
    is_builtin = kind in (dict, *COLLECTIONS) and not tracing.is_in_region
    if is_builtin and tracing.journal.is_untouched(value):
        tracing.journal.probe(value.__len__, len(value))
    else:
        expose_items(tracing, value)
    return value


def _class_member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`."""
    tracing, kind = current(), type(owner)
    if kind is Reading:
        return type_of(owner) if name == "__class__" else Reading.__getattr__(owner, name)
    if tracing is None or (is_immutable(owner) and attributes_of(owner) is None):
        return getattr(owner, name)
    if kind is Symbolic:
        return _tensor_attribute(tracing, owner, name)
    if isinstance(owner, types.ModuleType):
        getattr(owner, name, None)  # it may load on first use
    if kind is super:
        _read_from_bases(tracing, owner, name)
        return getattr(owner, name)
    slots = attribute_slots(tracing.journal, owner, name)
    for slot in slots:
        tracing.journal.read(slot)
    member = _class_member(kind, name)
    if isinstance(member, property) and is_user_function(member.fget):
        with contextlib.suppress(*([AttributeError] if hasattr(kind, "__getattr__") else [])):
            return callee(member.fget)(owner)
        return _missing_attribute(tracing, owner, name)
    if member is MISSING and all(slot.get() is MISSING for slot in slots):
        return _missing_attribute(tracing, owner, name)
    is_computed = isinstance(member, (property, functools.cached_property))
    if is_computed and (holds_tensors(owner) or not isinstance(owner, Tensor)):
        expose_attributes(tracing, owner)
    elif isinstance(member, (types.GetSetDescriptorType, types.MemberDescriptorType)):
        return _builtin_attribute(tracing, owner, name)
    return getattr(owner, name)


def _read_from_bases(tracing: Tracing, parent: Any, name: str) -> None:
    for base in parent.__self_class__.__mro__:
        for slot in attribute_slots(tracing.journal, base, name):
            tracing.journal.read(slot)
        if isinstance(vars(base).get(name), property) and is_library(base.__module__):
            expose_attributes(tracing, parent.__self__)


def _missing_attribute(tracing: Tracing, owner: Any, name: str) -> Any:
    """Return an attribute that is stored in none of the usual places."""
    kind = type(owner)
    fallback = _class_member(kind, "__getattr__")
    if is_user_function(fallback) and "__getattribute__" not in vars(kind):
        return callee(types.MethodType(fallback, owner))(name)
    if any(fallback is lookup for lookup in _DICT_LOOKUPS):
        tracing.journal.read(Entry(owner, name))
    elif fallback is not MISSING and not isinstance(owner, Layer):
        expose(tracing, owner)
    elif not is_transparent(kind):
        return _builtin_attribute(tracing, owner, name)
    return getattr(owner, name)


def _builtin_attribute(tracing: Tracing, owner: Any, name: str) -> Any:
    """Return an attribute that code written in C works out."""
    if isinstance(owner, np.ndarray) and name not in _OF_ANY_ARRAY:
        expose(tracing, owner)
    elif tracing.journal.knowing(owner) and not is_transparent(type(owner)):
        found = getattr(owner, name, MISSING)
        tracing.journal.probe(lambda: getattr(owner, name), found)
    return getattr(owner, name)


def _tensor_attribute(tracing: Tracing, tensor: Symbolic, name: str) -> Any:
    role = numbers.role_of(tensor)
    if role is numbers.StandsFor.ARRAY and name not in _LIKE_AN_ARRAY:
        raise UnknownValueError(f"`{name}` of an array needs the value of a tensor")
    if name not in vars(tensor) and _class_member(Symbolic, name) is MISSING:
        tracing.absent_names.add(name)  # the caller's own tensor may have it
    if name in _OF_THE_HANDLE and tensor in tracing.classes:
        tracing.decline(f"it reads `{name}` of an argument")
    if name == "__class__":
        return class_of(tensor)
    for slot in attribute_slots(tracing.journal, Tensor, name):  # packages patch the methods
        tracing.journal.read(slot)
    value = getattr(numbers.plain(tensor) if role is numbers.StandsFor.NUMBER else tensor, name)
    if name == "shape":
        value[:] = map(numbers.number, value)
    if name == "size":
        return int(value) if type(value) is ElementCount else numbers.number(value)
    return value


def size_method(owner: Any) -> Any:
    """`owner.size`, where it is called. A length that may change cannot be called itself."""
    if type(owner) is not Symbolic or attribute(Tensor, "size") is not _SIZE:
        return callee(attribute(owner, "size"))
    shape = attribute(owner, "shape")
    return lambda dim=None: shape if dim is None else shape[dim]


def class_of(value: Any) -> type:
    """Return the class that `value` has in eager code. An export shows tensors, as Paddle's do."""
    tracing = current()
    if type(value) is not Symbolic or tracing is None:
        return type_of(value)
    if value._value in tracing.of_two_types:
        tracing.decline("it asks for a type that a tensor decides")
    if numbers.role_of(value) and tracing.mode.may_run_eagerly:
        return numbers.type_of(value)
    return tracing.classes.get(value, Tensor)


class attributes:
    """The attributes of an object as items, to be assigned or deleted."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        return attribute(self.owner, name)

    def slots(self, tracing: Tracing, name: str) -> list[Slot]:
        """Return the places that a change to the attribute may touch."""
        if isinstance(self.owner, Layer) and _TRANSIENT in vars(self.owner):
            journal = tracing.journal.outermost()  # a name too many in it does a region no harm
            journal.read(Entry(vars(self.owner), _TRANSIENT))
            journal.watch(AllItems(vars(self.owner)[_TRANSIENT]))
        return attribute_slots(tracing.journal, self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        tracing, owner = current(), self.owner
        if tracing is None:
            return setattr(owner, name, value)
        member, setter = _class_member(type(owner), name), type(owner).__setattr__
        if isinstance(owner, Tensor) and not holds_tensors(owner):
            return _set_on_tensor(tracing, owner, name, value)
        with _changing(tracing, self.slots(tracing, name), value):
            if is_user_function(setter):
                return callee(types.MethodType(setter, owner))(name, value)
            if isinstance(member, property) and is_user_function(member.fset):
                return callee(member.fset)(owner, value)
            if isinstance(member, property) or not _stores_plainly(owner):
                expose_attributes(tracing, owner)
            return setattr(owner, name, value)

    def __delitem__(self, name: str) -> None:
        if tracing := current():
            for slot in self.slots(tracing, name):
                tracing.journal.read(slot)
            if not _stores_plainly(self.owner):
                expose_attributes(tracing, self.owner)
        delattr(self.owner, name)


def _stores_plainly(owner: Any) -> bool:
    if isinstance(owner, (type, types.ModuleType, types.FunctionType, Layer, Machinery)):
        return True
    return is_transparent(type(owner)) and not isinstance(owner, (dict, *COLLECTIONS))


def _set_on_tensor(tracing: Tracing, tensor: Tensor, name: str, value: Any) -> None:
    if type(tensor) is not Symbolic and getattr(tensor, name, MISSING) is not value:
        tracing.decline(f"it sets `{name}` of a tensor that outlasts the call")
    if _class_member(Symbolic, name) is MISSING:
        tracing.labelled.add(tensor)
    if name == "data":
        tracing.decline("it makes a tensor share the memory of another")
    setattr(tensor, name, numbers.plain(value))


@contextlib.contextmanager
def _changing(tracing: Tracing, slots: list[Slot], value: Any) -> Iterator[None]:
    """Journal an assignment, which puts `value` into one of `slots`."""
    before = [slot.get() for slot in slots]
    for slot in slots:
        tracing.journal.watch(slot)
    yield
    for slot, old in zip(slots, before, strict=True):
        if slot.get() is value and old is not value:
            tracing.journal.assign(slot)


def _is_plain_dict(owner: Any, method: str) -> bool:
    """Tell whether `method` of `owner` touches one key and does nothing else."""
    if not isinstance(owner, dict):
        return False
    return type(_class_member(type(owner), method)) in (
        types.MethodDescriptorType,
        types.WrapperDescriptorType,
    )


class items:
    """The items of a container."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def slots(self, tracing: Tracing, key: Any) -> list[Slot]:
        """Return the place of an item, if it has one to itself."""
        is_plain = _is_plain_dict(self.owner, "__setitem__")
        return [Entry(self.owner, hashed(key))] if is_plain else []

    def __getitem__(self, key: Any) -> Any:
        tracing, owner = current(), self.owner
        if tracing is None:
            return owner[key]
        if isinstance(owner, Tensor):
            return _tensor_item(tracing, owner, key)
        if is_user_function(method := _class_member(type(owner), "__getitem__")):
            return callee(types.MethodType(method, owner))(key)
        expose(tracing, key)
        if _is_plain_dict(owner, "__getitem__"):
            read_key(tracing, owner, key)
        elif _is_one_of_many(tracing, owner, key):
            slot = ListItem(owner, key)
            # A list that is watched may have been assigned what it held.
            if slot in tracing.free_items and AllItems(owner) not in tracing.journal.old:
                return tracing.free_items[slot]
            tracing.journal.read_item(slot)
        elif type(owner) is np.ndarray and _is_basic(key):
            return _part_of_array(tracing, owner, key)
        else:
            expose_items(tracing, owner)
        return self._target()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        tracing, owner = current(), self.owner
        if tracing is None:
            owner[key] = value
        elif is_user_function(method := _class_member(type(owner), "__setitem__")):
            callee(types.MethodType(method, owner))(key, value)
        elif isinstance(owner, Tensor):
            owner[used(key)] = numbers.plain(used(value), owner)
        elif slots := self.slots(tracing, used(key)):
            with _changing(tracing, slots, value):
                owner[key] = value
        elif _is_one_of_many(tracing, owner, key):
            tracing.journal.store(owner, key % len(owner))
            owner[key] = value
        else:
            expose_items(tracing, owner)
            is_stored = isinstance(owner, list) and not isinstance(key, slice)
            self._target()[key] = value if is_stored else used(value)

    def __delitem__(self, key: Any) -> None:
        del iterated(self.owner)[used(key)]

    def _target(self) -> Any:
        if type(self.owner) not in (list, tuple):
            return self.owner
        return grown(self.owner) or Indexed(self.owner)


def _tensor_item(tracing: Tracing, tensor: Tensor, key: Any) -> Any:
    expose(tracing, key)
    role = numbers.role_of(tensor)
    return tensor[key] if role is None else numbers.in_role(tensor[key], role)


def _holds_symbolic(key: Any) -> bool:
    return any(map(_holds_symbolic, key)) if isinstance(key, tuple) else type(key) is Symbolic


def read_key(tracing: Tracing, owner: dict[Any, Any], key: Any) -> None:
    """Journal looking a key up in a dict."""
    tracing.journal.read(Entry(owner, hashed(key)))


def _is_basic(key: Any) -> bool:
    """Tell whether indexing an array by `key` gives a view or an element."""
    parts = key if type(key) is tuple else (key,)
    bounds = (x for part in parts for x in _bounds(part))
    return all(x is None or x is ... or type(x) is int for x in bounds)


def _bounds(part: Any) -> tuple[Any, ...]:
    return (part.start, part.stop, part.step) if type(part) is slice else (part,)


def _part_of_array(tracing: Tracing, array: Array, key: Any) -> Any:
    """Return a part of an array, which is guarded apart from the rest once something reads it."""
    part = array[key]
    if not isinstance(part, np.ndarray):
        expose(tracing, _part_of_array(tracing, array, (*np.index_exp[key], ...)))
    elif journals := tracing.journal.knowing(array):
        for journal in journals:
            journal.know(part)
        if id(array) in tracing.journal.outermost():
            tracing.journal.probe(lambda: array.shape, array.shape)
    return part


def _is_one_of_many(tracing: Tracing, owner: Any, key: Any) -> bool:
    """Tell whether one item of a list can be guarded apart from the others."""
    if type(owner) is not list or type(key) is not int or not -len(owner) <= key < len(owner):
        return False
    return not tracing.is_in_region and tracing.journal.is_untouched(owner)


def contains(container: Any, item: Any) -> None:
    """Report `item in container`."""
    tracing = current()
    if tracing is None:
        return
    expose(tracing, item)
    if _holds_symbolic(item):
        tracing.compares_tensors = True
        expose(tracing, container)
    elif _is_plain_dict(container, "__contains__"):
        read_key(tracing, container, item)
    elif type(container) is set and tracing.journal.is_untouched(container):
        identified(item)
        tracing.journal.probe(lambda: item in container, item in container)
    else:
        expose(tracing, container)


def operation(name: str, *operands: Any) -> Any:
    """Apply the function of `operator` that has this name."""
    function, tracing = getattr(operator, name), current()
    if tracing is None:
        return function(*operands)
    first, last = operands[0], operands[-1]
    if name in ("add", "iadd") and isinstance(first, (list, tuple)) and type(last) is not Symbolic:
        return _joined(tracing, function, first, last)
    expose(tracing, *operands)
    if all(type(x) in (Symbolic, int, float) for x in operands):
        with unobserved():
            return numbers.applied(function, *operands)
    return numbers.applied(function, *operands)


def _joined(tracing: Tracing, function: Callable[[Any, Any], Any], first: Any, last: Any) -> Any:
    expose_items(tracing, first)
    expose_items(tracing, last)
    refuse_grown(last)
    if array := grown(first):
        joined = first if function is operator.iadd else array[:]
        joined[0].extend(last)
        return joined
    return function(first, last)


keys = np.s_  # `keys[a:b]` is the index itself


class _Fetched(NamedTuple):
    """The target of an augmented assignment, and what it held."""

    target: attributes | items
    key: Any
    value: Any
    counter: Slot | None  # set if it is an integer that has not been read


def fetch(target: attributes | items, key: Any) -> _Fetched:
    """Do the first half of `target[key] += ...`."""
    if (tracing := current()) and not tracing.is_in_region and _may_count(target, key):
        slots = target.slots(tracing, key)
        slot = next((slot for slot in slots if slot.get() is not MISSING), None)
        if slot is not None and slot is slots[0] and type(slot.get()) is int:
            return _Fetched(target, key, slot.get(), slot)
    return _Fetched(target, key, target[key], None)


def _may_count(target: attributes | items, key: Any) -> bool:
    kind = type(target.owner)
    if isinstance(target, items):
        return _is_plain_dict(target.owner, "__getitem__") and is_immutable(key)
    is_intercepted = any(map(is_user_function, (kind.__setattr__, kind.__getattribute__)))
    is_property = isinstance(_class_member(kind, key), property)
    return _stores_plainly(target.owner) and not (is_intercepted or is_property)


def update(fetched: _Fetched, name: str, operand: Any) -> None:
    """Do the second half. Counting does not depend on the count, so it needs no guard."""
    target, key, value, counter = fetched
    if (tracing := current()) and counter is not None:
        if name in ("iadd", "isub") and type(operand) is int and counter.get() is value:
            tracing.journal.count(counter)
            return counter.set(getattr(operator, name)(value, operand))
        tracing.journal.read(counter)
    target[key] = operation(name, value, operand)
    return None


def entered(manager: Any) -> Any:
    """Return the context manager to enter in place of `manager`."""
    if isinstance(manager, contextlib.suppress) and current():
        return suppressing(manager)
    return used(manager)
