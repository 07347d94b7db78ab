"""The calling conventions that all public functions share: `name`, `out` and keyword aliases."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from piragua._src.core import signatures
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state
from piragua._src.dispatch.traits import Amp, AmpRule

Result = TypeVar("Result")
_Given = TypeVar("_Given", covariant=True)
_Own = ParamSpec("_Own")
_Parameter = inspect.Parameter
_NAME = str | bool | None  # code from PyTorch passes `inplace` where Paddle has `name`

# Paddle 3.3 also takes PyTorch's keywords. Each means the first of these that the function has.
ALIASES = {
    "input": ("x",),
    "tensor": ("x",),
    "tensors": ("x", "inputs"),
    "other": ("y",),
    "exponent": ("y",),
    "mat2": ("y",),
    "dim": ("axis",),
    "dims": ("perm", "axis", "axes", "repeat_times"),
    "size": ("shape",),
    "keepdims": ("keepdim",),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "indices": ("index",),
    "index": ("indices",),
    "split_size_or_sections": ("num_or_sections",),
}


class Keywords:
    """Adds the shared conventions to one function's own parameters."""

    def __init__(self, function: Callable[..., Any], aliases: dict[str, str]) -> None:
        self._function = function
        self._aliases = aliases
        code = inspect.unwrap(function).__code__
        self.own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        variadic = code.co_flags & inspect.CO_VARARGS
        # One more positional argument than the function has is `name`.
        self.name_position = -1 if variadic or "name" in self.own else code.co_argcount

    def signature(self) -> inspect.Signature:
        """Return the signature that callers see."""
        signature = inspect.signature(self._function)
        parameters = list(signature.parameters.values())
        name_kind = _Parameter.POSITIONAL_OR_KEYWORD if self.name_position >= 0 else None
        for name, kind in (("name", name_kind), ("out", None)):
            if name not in signature.parameters:
                parameters.append(_Parameter(name, kind or _Parameter.KEYWORD_ONLY, default=None))
        return signature.replace(parameters=sorted(parameters, key=lambda p: p.kind))

    def call(self, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `body`, which knows only the function's own parameters."""
        if args and len(args) == self.name_position + 1 and isinstance(args[-1], _NAME):
            args = args[:-1]
        out = None
        for key in [key for key in kwargs if key not in self.own]:
            if key == "name":
                del kwargs[key]
            elif key == "out":
                out = kwargs.pop(key)
            elif meant := self._meaning(key):
                if meant in kwargs:
                    raise ValueError(f"{self._function.__name__}: got both {meant} and {key}")
                kwargs[meant] = kwargs.pop(key)
        result = body(*args, **kwargs)
        if out is None:
            return result
        if not isinstance(result, (tuple, list)):
            return overwrite(out, result)
        for target, value in zip(out, result, strict=True):
            overwrite(target, value)
        return result

    def _meaning(self, alias: str) -> str | None:
        shared = (name for name in ALIASES.get(alias, ()) if name in self.own)
        return self._aliases.get(alias) or next(shared, None)


class Public(Protocol[_Own, _Given]):
    """A public function as editors see it: its own parameters, or the other ways to call it."""

    __name__: str

    @overload
    def __call__(self, *args: _Own.args, **kwargs: _Own.kwargs) -> _Given: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> _Given: ...


def public_with(
    amp: Amp = Amp.DEFAULT, amp_names: Collection[str] = (), **aliases: str
) -> Callable[[Callable[_Own, Result]], Public[_Own, Result]]:
    """Return `public` for a function with aliases of its own, each given as alias="parameter".

    With `amp`, `auto_cast` converts its operands once, and leaves the ops inside it alone.
    """

    def decorate(function: Callable[..., Result]) -> Any:
        keywords = Keywords(function, aliases)
        named_length = keywords.name_position + 1
        rule = AmpRule(amp, frozenset([function.__name__, *amp_names]))

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Result:
            if state.modes:
                if state.amp is not None and state.amp.covers(rule):
                    return state.amp.call(call, rule, args, kwargs)
                if state.checker is not None and state.checker.is_looking:
                    return state.checker.step(function.__name__, call, *args, **kwargs)
            if kwargs or len(args) == named_length:
                return keywords.call(function, args, kwargs)
            return function(*args)

        vars(call).update(
            __signature__=signatures.deferred(keywords.signature), is_made_of_ops=True
        )
        return call

    return decorate


def public(function: Callable[_Own, Result]) -> Public[_Own, Result]:
    """Give a function made of ops `name`, `out` and the keyword aliases, unless it has its own."""
    return public_with()(function)


def is_made_of_ops(function: object) -> bool:
    """Tell whether `function` is `public`, or only wraps one that is."""
    while isinstance(function, types.FunctionType):
        if vars(function).get("is_made_of_ops"):
            return True
        function = vars(function).get("__wrapped__")
    return False


def public_method(**aliases: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Return `public_with(**aliases)`, typed so that a subclass may have other parameters."""
    return public_with(Amp.DEFAULT, (), **aliases)


_Method = TypeVar("_Method", bound=Callable[..., Any])


def also_by_position(*names: str) -> Callable[[_Method], _Method]:
    """Let keyword-only parameters follow the others in this order, as they did until Paddle 3.2."""

    def decorate(method: _Method) -> _Method:
        parameters = inspect.signature(method).parameters.values()
        count = sum(parameter.kind is _Parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)

        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            if len(args) > count + len(names):
                most, given = count + len(names) - 1, len(args) - 1
                raise TypeError(f"{type(args[0]).__name__} takes {most} arguments, not {given}")
            return method(*args[:count], **dict(zip(names, args[count:], strict=False)), **kwargs)

        return cast(_Method, call)

    return decorate
