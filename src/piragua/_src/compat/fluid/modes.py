"""Static and eager mode as Paddle 1 has them: a script is static unless it says otherwise."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from piragua._src.compat import framework
from piragua._src.core import names
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state
from piragua._src.nn.layer import Layer
from piragua._src.static.switch import disable_static, enable_static


@dataclasses.dataclass
class _Script:
    """What the script has shown of itself so far."""

    in_dygraph: bool = False  # it has asked for eager mode in Paddle 1's way
    is_eager: bool = False  # it has given an eager tensor to a layer, as only later scripts do
    is_training: bool = True  # whether `train` or `eval` of any Layer was called last


script = _Script()
_usual_numpy, _usual_train, _usual_sublayers = Tensor.numpy, Layer.train, Layer.sublayers


def need_program() -> None:
    """Enter static mode, for a call that only a static script makes."""
    if state.tracer is None and not script.in_dygraph:
        enable_static()


def guess_mode(has_tensors: bool) -> None:
    """Enter static mode if a layer without operands is the first thing that the script does."""
    if state.tracer is None and not script.in_dygraph:
        script.is_eager |= has_tensors or bool(names._parameter_names)
        if not script.is_eager:
            enable_static()


class Fetched(np.ndarray[Any, Any]):
    """An array that converts to a number if it has one element, as any did before NumPy 2.4."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return as_fetched(np.asarray(array)) if array.ndim else array[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def as_fetched(value: Any) -> Any:
    """Return an array as Paddle 1's scripts expect it."""
    if type(value) is np.ndarray and value.shape[-1:] in ((), (1,)):
        return np.atleast_1d(value).view(Fetched)
    return value


def _numpy(self: Tensor, *args: Any, **kwargs: Any) -> Any:
    return as_fetched(_usual_numpy(self, *args, **kwargs))


def _train(self: Layer, mode: bool = True) -> Layer:
    script.is_training = mode
    return _usual_train(self, mode)


def _sublayers(
    self: Layer, include_sublayers: bool = True, include_self: bool = False
) -> list[Layer]:
    return _usual_sublayers(self, include_self) if include_sublayers else [*self.children()]


def _set_dygraph(is_on: bool) -> None:
    """Three methods differ for as long as Paddle 1's eager mode is on."""
    script.in_dygraph, script.is_training = is_on, True
    Tensor.numpy = _numpy if is_on else _usual_numpy  # type: ignore[method-assign,assignment]
    Layer.sublayers = _sublayers if is_on else _usual_sublayers  # type: ignore[method-assign,assignment]
    Layer.train = _train if is_on else _usual_train  # type: ignore[method-assign,assignment]


@contextlib.contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run the ops of a block at once, and make its tensors in `place`."""
    before = script.in_dygraph
    _set_dygraph(True)
    try:
        with framework.guard(place):
            yield
    finally:
        _set_dygraph(before)


def enable_dygraph(place: Any = None) -> None:
    """From now on, run ops at once."""
    _set_dygraph(True)
    disable_static(place)


def disable_dygraph() -> None:
    """From now on, add ops to the default main program."""
    _set_dygraph(False)
    enable_static()
