"""`to_static`, and the functions that it returns."""

from __future__ import annotations

import ast
import functools
import inspect
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.jit import logs
from piragua._src.jit.calls import Converter
from piragua._src.jit.rewriting import rewritten_tree
from piragua._src.jit.signatures import Call, checked_spec
from piragua._src.jit.snapshots import Slot
from piragua._src.jit.tracing import Trace, explained, users_line
from piragua._src.nn.layer import Layer
from piragua._src.static.program import Program

_MOST_SIGNATURES = 64  # that one function keeps Programs for
_MOST_VARIANTS = 8  # of one signature, for different modes and attributes
_MOST_MISSES = 16  # calls in a row that find the Python state changed
_enabled = True


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, make every `to_static` function run as plain Python."""
    global _enabled
    if not isinstance(enable_to_static_bool, bool):
        raise ArgumentError(f"enable_to_static: expected a bool, not {enable_to_static_bool!r:.60}")
    _enabled = enable_to_static_bool


class StaticFunction:
    """A function that runs as a Program, which is traced once for each kind of call."""

    def __init__(
        self, function: Callable[..., Any], input_spec: Any = None, full_graph: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function = function
        self.input_spec, self.full_graph = checked_spec(input_spec), full_graph
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._signature = inspect.signature(function)
        self._traces: dict[Hashable, list[Trace] | None] = {}  # None for calls that run eagerly
        self._fed: dict[Slot, None] = {}
        self._latest: tuple[Sequence[Any], dict[str, Any]] | None = None
        self._latest_trace: Trace | None = None
        self._misses, self._has_warned = 0, False

    def __get__(self, instance: Any, owner: Any = None) -> StaticFunction:
        if instance is None:
            return self
        methods = vars(instance).setdefault("_static_methods", _Methods())
        if self not in methods.bound or methods.bound[self].class_instance is not instance:
            method = types.MethodType(self.dygraph_function, instance)
            methods.bound[self] = StaticFunction(method, self.input_spec, self.full_graph)
        return methods.bound[self]

    def __reduce__(self) -> tuple[Any, ...]:
        return StaticFunction, (self.dygraph_function, self.input_spec, self.full_graph)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Return what the function would."""
        function = self.dygraph_function
        if state.tracer is not None:
            with (state.convert or Converter(is_strict=True)).active():
                return state.convert(function)(*args, **kwargs)
        if not _enabled:
            return function(*args, **kwargs)
        call = Call(self._signature, args, kwargs, self.input_spec)
        try:
            trace = self._trace_for(call)
        except Exception as error:
            if self.full_graph:
                raise explained(error, self._name) from None
            reason = f"{error}{users_line(error)}"
        else:
            if trace is None:
                return function(*args, **kwargs)
            return trace([*call.tensors, *(slot.get() for slot in trace.fed)])
        result = function(*args, **kwargs)  # if this fails too, the mistake is not ours to report
        self._traces[self._key(call)] = None
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"to_static: {self._name} runs eagerly: {reason}", stacklevel=2)
        return result

    def _key(self, call: Call) -> Hashable:
        fed = [slot.get() for slot in self._fed]
        metas = tuple([(x.meta, x.stop_gradient) if isinstance(x, Tensor) else None for x in fed])
        return call.key, metas, state.grad_enabled, state.amp

    def _trace_for(self, call: Call) -> Trace | None:
        key = self._key(call)
        variants = self._traces[key] = self._traces.pop(key, [])  # the oldest key comes first
        if len(self._traces) > _MOST_SIGNATURES:
            del self._traces[next(iter(self._traces))]
        if variants is None:
            return None
        replaced: list[Slot] = []
        for trace in reversed(variants):
            obstacles = trace.obstacles()
            if obstacles == {}:
                self._misses, self._latest_trace = 0, trace
                return trace
            replaced += [slot for slot, pair in (obstacles or {}).items() if _are_states(*pair)]
        if set(replaced) - self._fed.keys():
            self._fed |= dict.fromkeys(replaced)
            return self._trace_for(call)
        self._misses += bool(variants)
        if self._misses > _MOST_MISSES and not self.full_graph:
            raise ValueError("the Python values that it can reach are different in each call")
        fed = [slot for slot in self._fed if isinstance(slot.get(), Tensor)]
        logs.note_traced(self._name, call.specs())
        self._latest = call.with_tensors(call.specs())
        self._latest_trace = Trace(self.dygraph_function, call, fed, self.full_graph)
        variants[:] = [*variants, self._latest_trace][-_MOST_VARIANTS:]
        return self._latest_trace

    def call_for(self, input_spec: Any = None) -> Call:
        """Return the call that `input_spec` describes, else the function's own, else the latest."""
        args = checked_spec(input_spec) or self.input_spec
        if args is not None:
            return Call(self._signature, args, {})
        if self._latest is None and self._signature.parameters:
            raise ValueError(f"{self._name} has no input_spec, and has not been called")
        return Call(self._signature, *(self._latest or ((), {})))

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> tuple[Trace, Trace]:
        """Trace a call with tensors or InputSpecs. The second result takes a list of tensors."""
        call = Call(self._signature, args, kwargs, self.input_spec)
        trace = self._latest_trace = self._traced(call)
        self._latest = call.with_tensors(call.specs())
        return trace, trace

    def _traced(self, call: Call) -> Trace:
        try:
            with using(grad_enabled=True):
                return Trace(self.dygraph_function, call)
        except Exception as error:
            raise explained(error, self._name) from None

    def concrete_program_specify_input_spec(self, input_spec: Any = None) -> Trace:
        """Return the trace for `input_spec`."""
        return self._traced(self.call_for(input_spec))

    @property
    def concrete_program(self) -> Trace:
        """The trace that ran last or, before any call, the one for `input_spec`."""
        self._latest_trace = self._latest_trace or self.concrete_program_specify_input_spec()
        return self._latest_trace

    @property
    def main_program(self) -> Program:
        """The Program of `concrete_program`."""
        return self.concrete_program.main_program

    @property
    def inputs(self) -> list[Any]:
        """The descriptions of the inputs of `concrete_program`."""
        return self.concrete_program.inputs

    @property
    def outputs(self) -> list[Any]:
        """The results of `concrete_program`."""
        return self.concrete_program.outputs

    @property
    def class_instance(self) -> Any:
        """The object that this is a method of, or None."""
        return getattr(self.dygraph_function, "__self__", None)

    @property
    def code(self) -> str:
        """The function's source as it is rewritten."""
        function = inspect.unwrap(getattr(self.dygraph_function, "__func__", self.dygraph_function))
        if (found := rewritten_tree(function)) is None:
            raise OSError(f"the source of {self._name} cannot be found")
        return ast.unparse(found[0])

    def get_traced_count(self) -> int:
        """Return the number of Programs that are kept."""
        return sum(len(variants or ()) for variants in self._traces.values())

    def rollback(self) -> Callable[..., Any]:
        """Return the plain function, and put it back on its Layer and on all the sublayers."""
        owner = self.class_instance
        for layer in owner.sublayers(include_self=True) if isinstance(owner, Layer) else ():
            for name, method in static_methods(layer).items():
                vars(layer)[name] = method.dygraph_function
        return self.dygraph_function


class _Methods:
    """An object's own StaticFunctions, for those of its class. A copy starts with none."""

    def __init__(self) -> None:
        self.bound: dict[StaticFunction, StaticFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


def _are_states(old: Any, new: Any) -> bool:
    return type(old) is Tensor and type(new) is Tensor


def static_methods(layer: Layer) -> dict[str, StaticFunction]:
    """Return the methods of a layer that `to_static` has been applied to."""
    members = {
        name: x for owner in (*type(layer).__mro__[::-1], layer) for name, x in vars(owner).items()
    }
    return {
        name: getattr(layer, name) for name, x in members.items() if isinstance(x, StaticFunction)
    }


def to_static(
    function: Any = None,
    input_spec: Any = None,
    build_strategy: Any = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
) -> Any:
    """Make a function, or a Layer's `forward`, run as a compiled Program.

    What cannot be part of a Program runs eagerly with a warning or, with `full_graph`, is an error.
    `build_strategy` and `backend` choose among Paddle's compilers, and change nothing here.
    """
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, full_graph=full_graph)
    if isinstance(function, Layer):
        vars(function)["forward"] = to_static(function.forward, input_spec, full_graph=full_graph)
        return function
    if not callable(function):
        raise ArgumentError(f"to_static: expected a function or a Layer, not {function!r:.60}")
    if isinstance(function, StaticFunction):
        function = function.dygraph_function
    return StaticFunction(function, input_spec, bool(full_graph))
