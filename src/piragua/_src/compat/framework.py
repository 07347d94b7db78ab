"""Small functions and classes of `paddle.base` and `paddle.framework`."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.places import Place, place_of
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.formats.records import DTYPE_CODES
from piragua._src.jit.libraries import not_to_static
from piragua._src.ops import generator
from piragua._src.optimizer.clip import norm_of
from piragua._src.static.program import modes

# What trainers put in front of their own messages.
LOSS_NAN_ERROR = "PaddleRecall error(102): LossNan"
LOSS_INF_ERROR = "PaddleRecall error(104): LossInf"


class DataType(abc.ABC):  # noqa: B024
    """The dtypes under the names of Paddle's C++ enumerations, such as `FLOAT32` and `FP32`."""

    DENSE_TENSOR = LOD_TENSOR = "DENSE_TENSOR"  # the older one also has the kinds of variable


class VarDesc:
    """Holds the older enumeration of dtypes. As in Paddle 2, its members are the dtypes."""

    VarType = DataType


DataType.register(dtypes.DType)
# Code that hands a dtype to an op as an attribute wants its number in the older enumeration.
dtypes.DType.__int__ = lambda dtype: DTYPE_CODES[dtype]  # type: ignore[attr-defined]
for _dtype in dtypes.ALL:
    setattr(DataType, _dtype.name, _dtype)
    setattr(DataType, _dtype.name.replace("BFLOAT", "BF").replace("FLOAT", "FP"), _dtype)


def convert_dtype(dtype: Any) -> str:
    """Return the name of a dtype in NumPy, where bfloat16 is held as uint16."""
    return dtypes.as_dtype(dtype).label.replace("bfloat16", "uint16")


def size_of_dtype(dtype: Any) -> int:
    """Return the number of bytes in one element."""
    return dtypes.as_dtype(dtype).itemsize


def use_pir_api() -> bool:
    """Tell whether Programs are PIR's, which they always are."""
    return True


in_dynamic_or_pir_mode = use_pir_api


def in_pir_mode() -> bool:
    """Tell whether ops are being added to a Program."""
    return state.tracer is not None


def in_to_static_mode() -> bool:
    """Tell whether `to_static` is tracing."""
    return in_pir_mode() and not current_tracer().is_static_mode


in_declarative_mode = in_to_static_mode


def _refused_while(is_refused: Callable[[], bool]) -> Callable[..., Any]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        """Make `function` raise `AssertionError` where it would add to a Program."""

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if is_refused():
                raise AssertionError(f"{function.__name__} works only in dynamic mode")
            return function(*args, **kwargs)

        return checked

    return decorate


dygraph_only = _refused_while(in_pir_mode)
non_static_only = _refused_while(lambda: in_pir_mode() and not in_to_static_mode())


def is_inference_mode(function: Any) -> bool:
    """Tell whether `incubate.jit.inference` made `function`. There is no such decorator here."""
    return False


def unified(fn: Any = None, *, for_sot: bool = True, for_ast: bool = True) -> Any:
    """Mark a function or a Layer's class as one that can be traced without being rewritten."""
    if fn is None:
        return lambda fn: unified(fn, for_ast=for_ast)
    return not_to_static(fn) if for_ast else fn


@contextlib.contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run the ops of a block at once, and make its tensors in `place`."""
    with modes.eager(), devices.using(devices.chosen(place)):
        yield


@contextlib.contextmanager
def fp16_guard() -> Iterator[None]:
    """Mark the ops that `static.amp.decorate` may narrow. Without it, the mark has no effect."""
    yield


def set_decomposition(enabled: bool) -> None:
    """Take the hint to split ops for higher-order gradients, which every op here has already."""


def default_cpu_generator() -> generator.Generator:
    """Return the global generator."""
    return generator._default


def _current_expected_place() -> Place:
    return place_of(devices.current())


def _squared_l2_norm(x: Tensor) -> Tensor:
    return (norm_of(x) ** 2).reshape([1])
