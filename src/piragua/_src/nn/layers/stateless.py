"""The base of layers that only keep some options and pass them to a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.keywords import public_method
from piragua._src.nn.layer import Layer

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # it only informs type checkers, and Python 3.10 does not have it

    def dataclass_transform(**options):
        return lambda cls: cls


_Parameter = inspect.Parameter


def alias_of(name: str) -> property:
    """Return a property that is another name for the attribute `name`."""
    return property(lambda self: getattr(self, name), lambda self, new: setattr(self, name, new))


def settings(**values: Any) -> str:
    """Return `key=value, ...` for a layer's repr. A `name` of None is left out."""
    shown = (key for key, value in values.items() if key != "name" or value is not None)
    return ", ".join(f"{key}={values[key]}" for key in shown)


def _constructor(options: Mapping[str, Any], aliases: Mapping[str, str]) -> Callable[..., None]:
    """Return an `__init__` that takes `options`, given with their defaults, and keeps them."""
    kind = _Parameter.POSITIONAL_OR_KEYWORD
    listed = {"self": _Parameter.empty, **options}
    signature = inspect.Signature([_Parameter(key, kind, default=listed[key]) for key in listed])

    def __init__(self: Stateless, *args: Any, **kwargs: Any) -> None:
        named = {aliases.get(key, key): value for key, value in kwargs.items()}
        if len(named) < len(kwargs):
            raise ValueError(f"{type(self).__name__}: two of {list(kwargs)} are the same option")
        try:
            given = signature.bind(self, *args, **named).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        super(Stateless, self).__init__()
        for key, default in options.items():
            setattr(self, key, given.get(key, default))
        self._settle()

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


@dataclass_transform(eq_default=False)
class Stateless(Layer):
    """A layer that is declared like a dataclass: its annotations are its constructor's options.

    `calls` is the function. It gets every attribute of the layer that it has a parameter for,
    `training` too. `shows` lists what the repr has, by default all options; one that ends in "?"
    appears only where it was changed. Other keywords give an option a second name, as does `_`
    before its own. A subclass inherits all of that but `calls`, and may change a default.
    """

    _function: ClassVar[Callable[..., Any]]
    _passed: ClassVar[list[str]]
    _defaults: ClassVar[dict[str, Any]] = {}
    _aliases: ClassVar[dict[str, str]] = {}
    _shown: ClassVar[list[str] | None] = None

    def __init_subclass__(
        cls, calls: Callable[..., Any] | None = None, shows: str | None = None, **aliases: str
    ) -> None:
        if calls is None and shows is None:  # a user's subclass is an ordinary one
            return super().__init_subclass__(**aliases)
        own = {key: vars(cls).get(key, _Parameter.empty) for key in inspect.get_annotations(cls)}
        for key in own.keys() & vars(cls).keys():
            delattr(cls, key)  # a default would hide a tensor, which the layer keeps as a buffer
        for alias, key in (aliases | {f"_{key}": key for key in own}).items():
            setattr(cls, alias, alias_of(key))
        cls._defaults, cls._aliases = cls._defaults | own, cls._aliases | aliases
        cls._shown = cls._shown if shows is None else shows.split()
        if calls is not None:
            cls.__init__ = _constructor(cls._defaults, cls._aliases)  # type: ignore[method-assign]
            known = {*cls._defaults, *cls._aliases, *vars(cls), "training"} - {"name"}
            cls._function = staticmethod(calls)
            cls._passed = [key for key in inspect.signature(calls).parameters if key in known]

    def _settle(self) -> None:
        """Check or normalise the options, once they are set."""

    def _options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._passed}

    @public_method()
    def forward(self, x: Tensor) -> Any:
        """Return the function's result for `x`."""
        return type(self)._function(x, **self._options())

    def extra_repr(self) -> str:
        """Return the options."""
        values = {}
        for entry in self._defaults if self._shown is None else self._shown:
            key = entry.removesuffix("?")
            if key == entry or getattr(self, key) != self._defaults[key]:
                values[key] = getattr(self, key)
        return settings(**values)
