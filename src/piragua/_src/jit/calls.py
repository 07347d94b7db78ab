"""Decides what rewritten code calls: a rewritten function, a stand-in, or the same function."""

from __future__ import annotations

import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

from piragua._src import control
from piragua._src.core import dtypes
from piragua._src.core.readings import type_of
from piragua._src.dispatch import Symbolic, Tensor, public
from piragua._src.dispatch.state import state, using
from piragua._src.jit import effects, flow, logs, sequences
from piragua._src.jit.libraries import is_user_function
from piragua._src.jit.rewriting import HELPERS, rewritten_code
from piragua._src.jit.snapshots import Snapshot, slot_of
from piragua._src.ops.basic import as_type, detach, reshape
from piragua._src.ops.exponential import exp, log, sqrt
from piragua._src.ops.joining import stack
from piragua._src.ops.rounding import ceil, floor
from piragua._src.ops.slicing import concat

_codes: dict[tuple[str, types.CodeType], types.CodeType | None] = {}
_CHANGING = ("random", "numpy.random", "time")  # modules that answer differently each time


def _with_code(function: Any, code: types.CodeType, cells: dict[str, Any]) -> Any:
    cells = (
        dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)) | cells
    )
    closure = tuple(cells.get(name) or types.CellType() for name in code.co_freevars)
    twin = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _rewrite(function: types.FunctionType) -> Any:
    old = function.__code__
    if HELPERS in old.co_freevars or hasattr(function, "_not_to_static"):
        return function
    key = (old.co_filename, old)
    if key not in _codes:
        _codes[key] = rewritten_code(function)
        logs.note_rewritten(function)
    code = _codes[key]
    return _with_code(function, code, {HELPERS: types.CellType(flow)}) if code else function


def _joining(function: Callable[..., Tensor], use_stack: bool) -> Callable[..., Tensor]:
    @public
    def join_array(x: list[Any], axis: int = 0) -> Tensor:
        return control.tensor_array_to_tensor(x[0].array, axis, use_stack)[0]

    def join(*args: Any, **kwargs: Any) -> Tensor:
        is_array = any(map(sequences.grown, [*args, *kwargs.values()]))
        return (join_array if is_array else function)(*args, **kwargs)

    return join


def _extreme(builtin: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        return flow.choose(beats(other, best), lambda: other, lambda: best)

    def extreme(*args: Any, **options: Any) -> Any:
        items = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
        if options or len(items) < 2 or not any(isinstance(item, Tensor) for item in items):
            return builtin(*args, **options)
        return functools.reduce(better, items)

    return extreme


def _sum(iterable: Any, start: Any = 0) -> Any:
    if array := sequences.grown(iterable):
        return start + control.tensor_array_to_tensor(array.array, 0, True)[0].sum(0)
    return sum(iterable, start)


def _quantifier(decisive: bool) -> Callable[[Any], Any]:
    """Return `any` for True and `all` for False."""

    def quantify(iterable: Any) -> Any:
        result: Any = not decisive
        for item in map(flow.truth, iterable):
            if item is decisive:
                return decisive
            result = result | item if decisive else result & item
        return result

    return quantify


def _mathematical(
    function: Callable[..., Any], op: Callable[[Tensor], Tensor], gives_int: bool = False
) -> Callable[..., Any]:
    """Return a function of `math` that also takes the tensor that an unknown size has become."""

    def call(x: Any, *rest: Any) -> Any:
        if rest or not isinstance(x, Symbolic):
            return function(x, *rest)
        result = op(as_type(reshape(detach(x), ()), dtypes.float64))
        return as_type(result, dtypes.int64 if gives_int else dtypes.default_float())

    return call


_STAND_INS: dict[int, Callable[..., Any]] = {
    id(len): sequences.len_,
    id(range): sequences.range_,
    id(enumerate): sequences.enumerate_,
    id(reversed): sequences.reversed_,
    id(zip): sequences.zip_,
    id(print): effects.print_,
    id(sum): _sum,
    id(any): _quantifier(True),
    id(all): _quantifier(False),
    id(max): _extreme(max, lambda a, b: a > b),
    id(min): _extreme(min, lambda a, b: a < b),
    id(math.ceil): _mathematical(math.ceil, ceil, gives_int=True),
    id(math.floor): _mathematical(math.floor, floor, gives_int=True),
    id(math.sqrt): _mathematical(math.sqrt, sqrt),
    id(math.exp): _mathematical(math.exp, exp),
    id(math.log): _mathematical(math.log, log),
    id(concat): _joining(concat, use_stack=False),
    id(stack): _joining(stack, use_stack=True),
}


class Converter:
    """Serves one tracing. When it `is_strict`, running eagerly instead is not a choice."""

    def __init__(self, is_strict: bool, is_export: bool = False, watched: Snapshot | None = None):
        self.is_strict, self.is_export, self.watched = is_strict, is_export, watched
        self.read: list[Tensor] = []  # eager tensors whose present values the Program has taken in

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make the calls of rewritten code and of Layers come here."""
        tracer = state.tracer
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
        if function is type and self.is_export:
            return type_of
        if id(function) in _STAND_INS:
            return _STAND_INS[id(function)]
        if function is int or function is float or function is bool:
            return functools.partial(self._number, function)
        if isinstance(function, types.FunctionType):
            return self._function(function)
        if isinstance(function, (types.MethodType, types.BuiltinMethodType)):
            return self._method(function)
        if isinstance(function, functools.partial):
            return functools.partial(self(function.func), *function.args, **function.keywords)
        call = type(flow.defined(function)).__call__
        return types.MethodType(self(call), function) if is_user_function(call) else function

    def _function(self, function: types.FunctionType) -> Any:
        if is_user_function(function):
            if self.watched:
                self.watched.add_globals(function)
            return _rewrite(function)
        # A library's decorator, such as `no_grad`, is given the rewritten function to call.
        inner = getattr(function, "__wrapped__", None)
        if inner is None or (new := self(inner)) is inner:
            return function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        names = [name for name, cell in cells if slot_of(cell).get() is inner]
        return _with_code(function, function.__code__, dict.fromkeys(names, types.CellType(new)))

    def _method(self, method: Any) -> Any:
        owner, name = method.__self__, getattr(method, "__name__", "")
        module = owner.__name__ if isinstance(owner, types.ModuleType) else type(owner).__module__
        if not self.is_strict and any(f"{module}.".startswith(f"{m}.") for m in _CHANGING):
            raise TypeError(f"{module}.{name} gives another value in each call")
        if array := sequences.grown(owner):
            if not hasattr(array, name):
                raise TypeError(f"a list whose length depends on a tensor has no {name}()")
            return getattr(array, name)
        if isinstance(owner, Tensor) and name in ("item", "numpy", "to_numpy", "tolist"):
            owner = self._readable(owner)
            if name == "item" and self.is_strict and isinstance(owner, Symbolic):
                return lambda: detach(reshape(owner, ()))
            return types.MethodType(method.__func__, owner)
        if isinstance(method, types.MethodType):
            return types.MethodType(self(method.__func__), owner)
        return method

    def _readable(self, tensor: Tensor) -> Tensor:
        """Return an eager tensor as it is, unless the Program has written to it by now."""
        if isinstance(tensor, Symbolic):
            return tensor
        lifted = state.tracer.lift(tensor)
        maker = lifted._value.producer
        if maker is None or "parameter_name" not in maker.attrs:
            return lifted
        self.read.append(tensor)
        return tensor

    def _number(self, kind: type, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1 or not isinstance(args[0], Tensor):
            return kind(*args, **kwargs)
        tensor = self._readable(args[0])
        if not isinstance(tensor, Symbolic):
            return kind(tensor)
        if not self.is_strict and tensor._value.content is None:  # sizes stay in the Program
            raise TypeError(f"{kind.__name__}() needs the value of a tensor")
        dtype = dtypes.default_float() if kind is float else dtypes.as_dtype(kind)
        tensor = reshape(tensor, ()) if tensor.ndim else tensor
        return detach(as_type(tensor, dtype)) if kind is float else as_type(tensor, dtype)
