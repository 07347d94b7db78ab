"""Sees every Python function that starts while a function is traced.

Rewritten code reports what it reads. This catches all the rest: code without source, methods that
an operator calls, callbacks, and those of piragua's own functions that a Program cannot repeat.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from piragua._src.autograd import leaves
from piragua._src.core import flags, gpu, process_state
from piragua._src.core.collector import uncollected
from piragua._src.core.errors import UnknownValueError
from piragua._src.dispatch import Symbolic, Tensor, mutation
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.jit.libraries import is_library, is_pure_module, package_of
from piragua._src.jit.modes import Hook, Mode, Tracing, hooked, running_line
from piragua._src.jit.source import rewriting
from piragua._src.jit.watching.exposure import Unseen, expose
from piragua._src.jit.watching.objects import nested_code
from piragua._src.nn.initializers import Initializer
from piragua._src.nn.parameter import Parameter, make_parameter
from piragua._src.tensor.conversion import to_numpy

Handler = Callable[["Observer", types.FrameType], None]
_AUGMENTING = "piragua._src.vision.transforms.augmenting"
_TENSOR: Any = Tensor


def _first_argument(frame: types.FrameType) -> Any:
    return frame.f_locals.get(frame.f_code.co_varnames[0]) if frame.f_code.co_argcount else None


class Observer:
    """Python's tracing hook for one tracing."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing
        self._unseen = Unseen(tracing)
        self._handlers: dict[int, Handler | None] = {}  # by the id of the code
        self._codes: list[types.CodeType] = []  # which keeps those ids in use
        self._functions: dict[int, list[types.FunctionType]] = {}
        self._asked: set[tuple[object, ...]] = set()  # the queries that have a guard

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Observe this thread. The collector waits, since it would run unrelated finalizers."""
        hook = self._hook()
        with uncollected(), hooked(hook):
            yield
            if sys.gettrace() is not hook:
                self._tracing.decline("a debugger has taken over while it was traced")

    def _hook(self) -> Hook:
        handlers = self._handlers

        def hook(frame: types.FrameType, event: str, _: object) -> None:
            handler = handlers.get(id(frame.f_code), Observer._classify)
            if handler is not None:
                handler(self, frame)

        return hook

    def _classify(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        handler: Handler | None = None
        if code in _SPECIAL:
            handler = _SPECIAL[code]
        elif code in process_state.EFFECTS:
            handler = Observer._effect
        elif code in process_state.QUERIES:
            handler = Observer._query
        elif "importlib" in package_of(module):
            handler = Observer._import
        elif not is_library(module):
            is_seen = rewriting.is_rewritten(code) or code.co_name == "__del__"
            handler = None if is_seen else Observer._unseen_call
        elif module == _AUGMENTING:
            handler = Observer._augmentation
        elif package_of(module) == "piragua" and not is_pure_module(module):
            handler = Observer._effect
        self._handlers[id(code)] = handler
        self._codes.append(code)
        if handler is not None:
            handler(self, frame)

    def _import(self, frame: types.FrameType) -> None:
        """Let a module load as if nothing were traced, since it loads only once."""
        hook, tracer, convert = sys.gettrace(), state.tracer, state.convert

        def wait(_: types.FrameType, event: str, __: object) -> None:
            if event == "return":
                state.tracer, state.convert = tracer, convert
                sys.settrace(hook)

        state.tracer = state.convert = None
        frame.f_trace, frame.f_trace_lines = wait, False
        sys.settrace(lambda *_: None)

    def _unseen_call(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._functions:
            self._functions[id(code)] = _functions_with(frame)
            for inner in nested_code(code)[1:]:  # what they can reach, this can
                self._functions.setdefault(id(inner), [])
        for function in self._functions[id(code)]:
            self._tracing.journal.outermost().know(function)
            self._unseen.add(function, frame.f_locals.values())

    def _effect(self, frame: types.FrameType) -> None:
        self._tracing.decline(f"it calls {frame.f_code.co_name}, which a Program cannot repeat")

    def _query(self, frame: types.FrameType) -> None:
        code = frame.f_code
        arguments = [frame.f_locals[name] for name in code.co_varnames[: code.co_argcount]]
        self._guard_answer(process_state.QUERIES[code], *arguments)

    def _variable(self, frame: types.FrameType) -> None:
        """The environment tells a process its rank, among other things."""
        if _first_argument(frame) is os.environ:
            self._guard_answer(os.environ.get, frame.f_locals["key"])

    def _guard_answer(self, query: Callable[..., object], *arguments: object) -> None:
        if (query, *arguments) not in self._asked:
            self._asked.add((query, *arguments))
            question = functools.partial(_outcome, query, arguments)
            self._tracing.journal.probe(question, question())

    def _initializer(self, frame: types.FrameType) -> None:
        """It fills an eager tensor at once, which is right only for the first value of a weight."""
        target = frame.f_locals["param"]
        is_first_value = isinstance(target, Parameter) and not self._tracing.journal.knowing(target)
        if not (is_first_value and self._tracing.is_strict):
            self._tracing.decline("it calls an initializer")

    def _augmentation(self, frame: types.FrameType) -> None:
        """A random transform draws with ops only for an image of the Program."""
        if "img" in frame.f_locals and not isinstance(frame.f_locals["img"], Symbolic):
            self._effect(frame)

    def _copy(self, frame: types.FrameType) -> None:
        if not isinstance(_first_argument(frame), Symbolic):
            self._tracing.decline("it copies a tensor with `copy` or `pickle`, not with `clone`")

    def _gradient(self, frame: types.FrameType) -> None:
        self._tracing.decline("it uses the gradient that a tensor holds")

    def _eager_write(self, frame: types.FrameType) -> None:
        if state.tracer is None and self._tracing.journal.knowing(_first_argument(frame)):
            self._tracing.decline("it loads or converts a tensor that outlasts the call")

    def _gradient_switch(self, frame: types.FrameType) -> None:
        if not isinstance(_first_argument(frame), Symbolic):
            self._tracing.decline("it changes whether a parameter has a gradient")

    def _new_parameter(self, frame: types.FrameType) -> None:
        if self._tracing.mode is Mode.CALL:  # in a whole graph it is made once, as in Paddle
            self._tracing.decline("it creates a parameter")

    def _flags(self, frame: types.FrameType) -> None:
        self._tracing.journal.outermost().know(flags._values)
        expose(self._tracing, flags._values)

    def _text(self, frame: types.FrameType) -> None:
        tensor = _first_argument(frame)
        if isinstance(tensor, Symbolic):
            self._tracing.formats.append(running_line())

    def _value(self, frame: types.FrameType) -> None:
        """An eager tensor's elements go into the Program as numbers, and so need a guard."""
        given = _first_argument(frame)
        journal = self._tracing.journal.outermost()
        for tensor in journal.reads.tensors:
            if tensor is given or tensor._array is given:
                if state.tracer is not None and has_been_written(tensor):
                    raise UnknownValueError(
                        "it needs the value of a tensor that the Program writes to"
                    )
                journal.probe(lambda x=tensor: _contents(x), _contents(tensor))  # type: ignore[misc]


def has_been_written(tensor: Tensor) -> bool:
    """Tell whether the Program that is being built has given an eager tensor another value."""
    lifted = current_tracer()._lifted.get(tensor)
    maker = None if lifted is None else lifted._value.producer
    return lifted is not None and (maker is None or "parameter_name" not in maker.attrs)


def _outcome(query: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        return query(*arguments)
    except Exception as error:  # the traced code meets it in its own call
        return type(error)


def _contents(tensor: Tensor) -> bytes:
    return gpu.to_host(tensor._array).tobytes()


def _functions_with(frame: types.FrameType) -> list[types.FunctionType]:
    """Return the functions that may be running in `frame`, which itself knows only their code."""
    code = frame.f_code
    method = getattr(type(_first_argument(frame)), code.co_name, None)
    if getattr(method, "__code__", None) is code:
        return [method]  # type: ignore[list-item]
    found = [x for x in gc.get_referrers(code) if isinstance(x, types.FunctionType)]
    return found or [types.FunctionType(code.replace(co_freevars=()), frame.f_globals)]


def _handling(handler: Handler, *functions: Any) -> dict[types.CodeType, Handler]:
    return {function.__code__: handler for function in functions}


_SPECIAL = (
    _handling(Observer._gradient, leaves.clear_grad, leaves.set_grad)
    | _handling(Observer._gradient, _TENSOR.grad.fget, _TENSOR.gradient, _TENSOR._grad_ivar)
    | _handling(Observer._gradient_switch, _TENSOR.requires_grad.fset, _TENSOR.detach_)
    | _handling(Observer._eager_write, mutation.overwrite, mutation.note_write)
    | _handling(Observer._copy, _TENSOR.__getstate__)
    | _handling(Observer._new_parameter, make_parameter)
    | _handling(Observer._initializer, Initializer.__call__)
    | _handling(Observer._variable, type(os.environ).__getitem__)
    | _handling(Observer._flags, flags.get_flags)
    | _handling(Observer._text, _TENSOR.__repr__, _TENSOR.__format__)
    | _handling(Observer._value, to_numpy, gpu.to_host)
)
