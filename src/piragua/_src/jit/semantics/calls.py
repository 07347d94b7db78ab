"""Decides what rewritten code calls: a rewritten function, a stand-in, or the same function."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.errors import UnknownValueError
from piragua._src.core.readings import Reading, computed, fixed
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.keywords import is_made_of_ops
from piragua._src.dispatch.opdef import op_of
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.jit import preamble
from piragua._src.jit.libraries import is_library, is_pure, is_user_function, module_of, package_of
from piragua._src.jit.modes import Tracing, unobserved
from piragua._src.jit.semantics import accesses, flow, numbers, sequences, stand_ins
from piragua._src.jit.source.twins import traceable, with_code
from piragua._src.jit.watching.exposure import (
    enter,
    expose,
    expose_attributes,
    expose_items,
    expose_wholly,
    impurity,
    variables_of,
)
from piragua._src.jit.watching.objects import BOUND_METHODS, COLLECTIONS, Machinery, is_immutable
from piragua._src.jit.watching.observer import has_been_written
from piragua._src.jit.watching.slots import AllItems
from piragua._src.nn.hooks import call_with_hooks
from piragua._src.nn.layer import Layer
from piragua._src.nn.parameter import ParamAttr, Parameter

_CACHED = type(functools.cache(int))
# The methods of built-in containers that move items without looking into them.
_MOVING = {"append", "appendleft", "clear", "copy", "insert", "items", "keys", "pop", "popitem"}
_MOVING |= {"popleft", "reverse", "setdefault", "values"}
# The built-in ways to get and set an attribute, which a class calls from its own.
_RAW_ATTRIBUTE = {"__getattribute__", "__getattr__", "__setattr__", "__delattr__"}
_REDUCTIONS = (np.prod, np.sum, np.mean, np.max, np.min, np.amax, np.amin)
_ONE_KEY = {"get", "__getitem__", "__contains__", "__setitem__"}


class Converter(Tracing):
    """Stands between traced code and all that it calls."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make the calls of rewritten code and of Layers come here."""
        tracer = current_tracer()
        before, tracer.sizes_as_tensors = tracer.sizes_as_tensors, True
        try:
            with using(convert=self):
                yield
        finally:
            tracer.sizes_as_tensors = before

    def __call__(self, function: Any) -> Any:
        """Return what to call in place of `function`."""
        if state.tracer is None:
            return function
        if function is globals:
            self.doubt("it calls globals()")
        if id(function) in stand_ins.BY_ID:
            return stand_ins.BY_ID[id(function)]
        if function is int or function is float or function is bool:
            return functools.partial(self._number, function)
        if isinstance(flow.defined(function), types.FunctionType):
            return self._function(function)
        if isinstance(function, BOUND_METHODS):
            return self._method(function)
        if isinstance(function, functools.partial):
            return functools.partial(self(function.func), *function.args, **function.keywords)
        if isinstance(function, _CACHED):
            return functools.partial(self._cached, function)
        if isinstance(function, type) and not is_library(function.__module__):
            return self._class(function)
        call = type(function).__call__
        if is_user_function(call):
            return self(accesses.attribute(type(function), "__call__").__get__(function))
        if call is Layer.__call__ or isinstance(function, Machinery):
            return function  # a Layer or a `StaticFunction` comes back here by itself
        return functools.partial(self._library, function, None)

    def call_layer(self, layer: Layer, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Do what `Layer.__call__` does."""
        if state.tracer is None:
            return call_with_hooks(layer, layer.forward, inputs, kwargs)
        forward = self(accesses.attribute(layer, "forward"))
        for name in ("_forward_pre_hooks", "_forward_post_hooks"):
            accesses.iterated(accesses.attribute(layer, name))
        return call_with_hooks(layer, forward, inputs, kwargs, self)

    def _function(self, function: types.FunctionType) -> Any:
        if is_user_function(function):
            enter(self.journal, function)
            return traceable(function)
        if function is Layer.__call__:
            return function
        # A decorator such as `no_grad` is given the rewritten function to call.
        inner = getattr(function, "__wrapped__", None)
        is_known = package_of(module_of(function)) in ("piragua", "contextlib")
        if is_known and inner is not None and _wraps_user_code(inner):
            variables = variables_of(function)
            for slot in variables:
                self.journal.read(slot)
            names = [str(slot.key) for slot in variables if slot.get() is inner]
            cells = dict.fromkeys(names, types.CellType(self(inner)))
            return with_code(function, function.__code__, cells)
        return functools.partial(self._library, function, None)

    def _class(self, kind: type) -> Any:
        """Return a user's class, or something that calls its rewritten `__init__`."""
        self.journal.outermost().know(kind)
        initialize = accesses.attribute(kind, "__init__")
        makers: tuple[object, object] = type(kind).__call__, kind.__new__
        is_usual = makers == (type.__call__, object.__new__)
        if not (is_usual and is_user_function(initialize)):
            return lambda *args, **kwargs: kind(*accesses.used(args), **accesses.used(kwargs))

        def construct(*args: Any, **kwargs: Any) -> Any:
            instance: Any = object.__new__(kind)
            self(initialize)(instance, *args, **kwargs)
            return instance

        return construct

    def _method(self, method: Any) -> Any:
        owner, name = method.__self__, getattr(method, "__name__", "")
        function = getattr(method, "__func__", None)
        if array := sequences.grown(owner):
            if not hasattr(array, name):
                raise UnknownValueError(f"a list whose length depends on a tensor has no {name}()")
            return getattr(array, name)
        if function is not None and (function is Layer.__call__ or _wraps_user_code(function)):
            return types.MethodType(self(function), owner)
        if function is not None and not isinstance(function, types.FunctionType):
            return (
                types.MethodType(self(function), owner)
                if is_pure(function)
                else self._impure(method)
            )
        if isinstance(owner, Tensor):
            return self._tensor_method(method, owner, name)
        if name in _RAW_ATTRIBUTE:
            return functools.partial(self._raw_attribute, method)
        if function is None and isinstance(owner, (dict, *COLLECTIONS)):
            return functools.partial(self._container_method, method)
        return functools.partial(self._library, method, owner)

    def _impure(self, function: Any) -> Any:
        self.doubt(impurity(function))
        return function

    def _library(self, function: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a library's function, which may do anything with what it is given."""
        plain = getattr(function, "__func__", function)
        module = module_of(plain)
        if not is_pure(plain):
            if _only_reports(plain) and self.is_in_region and not self.mode.may_run_eagerly:
                return None  # a file holds no messages, and this one may never be due
            self.doubt(impurity(plain))
            with unobserved():
                return function(*args, **kwargs)
        if package_of(module) != "piragua":
            expose_wholly(self, function, args, tuple(kwargs.values()))
            if _is_arithmetic(function) and not kwargs:
                return computed(function, *args)
            if _reduces_readings(function, args, kwargs):
                return _reduced(function, args[0], kwargs)
            return function(*args, **kwargs)
        expose(self, function, args, tuple(kwargs.values()))
        layer = owner if owner is not None else next(iter(args), None)
        if isinstance(layer, Layer) and _is_inherited(plain, type(layer)):
            expose_attributes(self, layer)
        args, kwargs = numbers.without_roles(args), numbers.without_roles(kwargs)
        if not _only_adds_ops(plain, owner, leaves((args, kwargs))):
            return function(*args, **kwargs)
        with unobserved():
            return function(*args, **kwargs)

    def _raw_attribute(self, method: Any, name: str, *value: Any) -> Any:
        owner = method.__self__
        for slot in accesses.attributes(owner).slots(self, name):
            self.journal.read(slot)
        if not isinstance(owner, Layer) and method.__name__ == "__getattr__":
            expose(self, owner)
        return method(name, *value)

    def _container_method(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        owner, name = method.__self__, method.__name__
        if name in ("add", "setdefault") and args:
            accesses.hashed(args[0])
        if isinstance(owner, dict) and name in _ONE_KEY and args:
            accesses.read_key(self, owner, accesses.used(args[0]))
        elif type(owner) is list and name in ("append", "extend"):
            self.journal.watch(AllItems(owner))  # what it holds does not matter
            if name == "extend" and args:
                accesses.iterated(args[0])
        elif name in _MOVING:
            expose_items(self, owner)
        else:
            expose(self, owner, args, tuple(kwargs.values()))
        return method(*args, **kwargs)

    def _cached(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function that has a cache, which must not get the tensors of a Program."""
        arguments = leaves(accesses.identified((args, kwargs)))
        is_fixed = all(is_immutable(x) or id(x) in self.journal for x in arguments)
        if not is_fixed or self.is_in_region or not _is_pure_or_users(function.__wrapped__):
            return self._uncached(function.__wrapped__, args, kwargs)
        if any(type(x) is Reading for x in arguments):
            args, kwargs = tree_map(fixed, (args, kwargs))
        question = functools.partial(function, *args, **kwargs)
        with unobserved(), using(tracer=None, convert=None), sizes.consulting(None):
            answer = question()
        self.journal.probe(question, answer)
        return answer

    def _uncached(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        block, count = current_tracer().block, len(current_tracer().block.ops)
        result = self(function)(*args, **kwargs)
        if any(op.definition.effects for op in block.ops[count:]):
            self.decline("it calls a function that has both a cache and effects")
        return result

    def _tensor_method(self, method: Any, tensor: Tensor, name: str) -> Any:
        role = numbers.role_of(tensor)
        if name in ("item", "to_numpy") and self.mode.is_strict:
            tensor = self._readable(tensor)
            if isinstance(tensor, Symbolic):
                return functools.partial(_item if name == "item" else _array, tensor)
        if name in ("set_tensor", "set_", "resize_", "share_memory_", "data_ptr"):
            self.decline(f"it calls {name}, which concerns the memory of a tensor")
        call = functools.partial(self._library, method, tensor)
        if role is None:
            return call
        return lambda *args, **kwargs: numbers.in_role(call(*args, **kwargs), role)

    def _readable(self, tensor: Tensor) -> Tensor:
        """Return an eager tensor as it is, unless the Program has written to it by now."""
        is_written = not isinstance(tensor, Symbolic) and has_been_written(tensor)
        return current_tracer().lift(tensor) if is_written else tensor

    def _number(self, kind: type, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1 or not isinstance(args[0], Tensor):
            if kind is bool and len(args) == 1:
                return flow.truth(accesses.measured(args[0]))
            if len(args) == 1 and not kwargs:
                return computed(kind, accesses.used(args[0]))
            return kind(*accesses.used(args), **kwargs)
        tensor = self._readable(args[0])
        if not isinstance(tensor, Symbolic):
            return kind(tensor)
        is_size = numbers.role_of(tensor) or tensor._value.content is not None
        if not (self.mode.is_strict or is_size):
            raise UnknownValueError(f"{kind.__name__}() needs the value of a tensor")
        return numbers.item(tensor, kind)


def _is_arithmetic(function: object) -> bool:
    """Tell whether a library's function gives a number that depends on its numbers alone."""
    return function is pow or isinstance(function, np.ufunc) or module_of(function) == "math"


def _reduces_readings(function: object, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Tell whether NumPy is to make one number of a list, such as a shape, that may change."""
    is_reduction = any(function is reduction for reduction in _REDUCTIONS)
    if not (is_reduction and len(args) == 1 and options.keys() <= {"dtype"}):
        return False
    items = args[0] if isinstance(args[0], (list, tuple)) else ()
    return all(isinstance(x, (int, float)) for x in items) and Reading in map(type, items)


def _reduced(reduction: Any, items: Sequence[Any], options: dict[str, Any]) -> Any:
    result = computed(lambda *values: reduction(values, **options), *items)
    if reduction is np.prod and type(result) is Reading and (recording := preamble.current()):
        exact = math.prod(items)
        if type(exact) is Reading and isinstance(exact, int):
            recording.note_equal(result, exact)
    return result


def _only_adds_ops(function: Any, owner: Any, arguments: list[Any]) -> bool:
    """Tell whether a call of ours can neither call the user back nor read an eager tensor."""
    if isinstance(owner, Layer):
        is_ours = type(owner).__module__.startswith("piragua._src.nn.layers")
        if not is_ours or owner._sub_layers or function is not type(owner).forward:
            return False
        settings = [x for name, x in vars(owner).items() if not name.endswith("hooks")]
        arguments = [*arguments, *leaves(settings)]
    elif not (op_of(function) or is_made_of_ops(function)):
        return False
    elif owner is not None:
        arguments = [*arguments, owner]
    return all(map(_is_passive, arguments))


def _is_passive(value: Any) -> bool:
    if type(value) is Symbolic or is_immutable(value):
        return True
    if isinstance(value, Tensor):  # an op may read integers as sizes, and one element as a number
        return isinstance(value, Parameter) and value.dtype.kind == "f" and value.meta.numel != 1
    return isinstance(value, (np.ndarray, set, ParamAttr))


def _is_inherited(function: object, kind: type) -> bool:
    """Tell whether a user's layer has a method from a layer of the library, such as Conv2D."""
    bases = (base for base in kind.__mro__[1:] if base is not Layer and issubclass(base, Layer))
    return any(function is member for base in bases for member in vars(base).values())


def _is_pure_or_users(function: object) -> bool:
    """Tell whether `function` is the user's, or a pure one of a library."""
    return is_user_function(function) or is_pure(function)


def _item(tensor: Tensor, *position: int) -> Any:
    if position:
        tensor = tensor[position] if len(position) > 1 else tensor.flatten()[position]
    return numbers.item(tensor)


def _array(tensor: Tensor, set_to_1d: bool = False) -> Any:
    return numbers.in_role(tensor.detach(), numbers.StandsFor.ARRAY)


def _wraps_user_code(function: Any) -> bool:
    """Tell whether `function` is the user's, perhaps inside decorators."""
    while not is_user_function(function):
        if not isinstance(function, (types.FunctionType, _CACHED)):
            return False
        function = getattr(function, "__wrapped__", None)
    return True


def _only_reports(function: object) -> bool:
    return function is warnings.warn or package_of(module_of(function)) == logging.__name__
