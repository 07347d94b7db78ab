"""The classes and functions that a pickle may name, and what is done in place of calling them.

A rule passes on only arguments of the kinds that Python's own pickler writes. Others could make a
harmless class costly, as in `list(range(10**12))` or `Fraction("1e999999999")`.
"""

from __future__ import annotations

import importlib
import os
import pathlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes

Maker = Callable[..., Any]  # takes what was named, and then the arguments of the call
Filler = Callable[[Any, Any], None]  # takes an object and its state

_NONE = type(None)
_BIT_GENERATORS = {
    "MT19937": "_mt19937",
    "PCG64": "_pcg64",
    "PCG64DXSM": "_pcg64",
    "Philox": "_philox",
    "SFC64": "_sfc64",
}
_TWISTER_WORDS, _PHILOX_WORDS = 624, 4
_PLACES = [f"piragua._src.core.places.{x}Place" for x in ("", "CPU", "CUDA", "CUDAPinned")]
LOW_PRECISION_FLOATS = {
    f"ml_dtypes.{dtype.label}": dtype
    for dtype in (dtypes.bfloat16, dtypes.float8_e4m3fn, dtypes.float8_e5m2)
}


def name_of(thing: Any) -> str:
    """Return the dotted name by which a pickle refers to a class or a function."""
    return f"{thing.__module__}.{thing.__qualname__}"


def require_sound(holds: bool, what: str) -> None:
    """Refuse a damaged file."""
    if not holds:
        raise ValueError(f"it is damaged: {what}")


def as_bytes(data: Any = b"") -> bytes:
    """Return binary data, which Python 2 wrote as text."""
    return data.encode("latin1") if isinstance(data, str) else b"".join([data])


def _require_fit(holds: bool, named: Any) -> None:
    require_sound(holds, f"it gives {name_of(named)} what that does not hold")


def _never(named: Any, *args: Any) -> None:
    """For what may be a value, as in `defaultdict(str)`, but is never called."""
    require_sound(False, f"it calls {named!r}")


def _taking(*kinds: type) -> Maker:
    def make(named: Any, *args: Any) -> Any:
        _require_fit(all(type(x) in kinds for x in args), named)
        return named(*args)

    return make


def _any_call(named: Any, *args: Any) -> Any:
    """For what only stores its arguments, or checks their types before it reads them."""
    return named(*args)


def _blank(named: type) -> Any:
    return object.__new__(named)


def _mapping(named: Any, items: Any = ()) -> Any:
    are_pairs = type(items) in (list, tuple) and all(type(x) in (list, tuple) for x in items)
    _require_fit(are_pairs or type(items) is dict, named)
    return named(items)


def _fraction(named: Any, *args: Any) -> Any:
    is_text = len(args) == 1 and re.fullmatch(r"-?\d+(/\d+)?", args[0])  # before Python 3.11
    return named(*args) if is_text else _taking(int)(named, *args)


def _path(named: Any, *parts: Any) -> Any:
    """Another system's path cannot be used here, so it becomes a pure one."""
    foreign = "PosixPath" if os.name == "nt" else "WindowsPath"
    kind = getattr(pathlib, f"Pure{foreign}") if named.__name__ == foreign else named
    return _taking(str)(kind, *parts)


def _zone(named: Any, key: str, is_cached: bool = True) -> Any:
    return importlib.import_module("zoneinfo").ZoneInfo(key)


def _zone_method(named: Any, owner: Any, method: Any) -> Any:
    """Stands for `getattr`, through which a `ZoneInfo` is pickled."""
    if not (isinstance(owner, type) and name_of(owner) == "zoneinfo.ZoneInfo"):
        raise ValueError("it calls builtins.getattr, and loading never runs code from a file")
    require_sound(method == "_unpickle", "it calls a method of ZoneInfo")
    return lambda *args: _zone(owner, *args)


def _typed_array(named: Any, kind: Any, *args: Any) -> Any:
    _require_fit(isinstance(kind, type) and name_of(kind) == "array.array", named)
    return named(kind, *args)


def _bit_generator(named: Any, kind: Any = "MT19937", *_: Any) -> Any:
    """NumPy 1 gives the name of the class, and NumPy 2 the class or an instance."""
    if isinstance(kind, np.random.BitGenerator):
        return kind
    name = kind if isinstance(kind, str) else kind.__name__
    _require_fit(name in _BIT_GENERATORS, named)
    return getattr(np.random, name)(0)


def _set_attributes(target: Any, state: Any) -> None:
    _require_fit(type(state) is dict, type(target))
    for key, value in state.items():
        # These would be taken for the object's protocols, or for a container's methods.
        is_method = callable(value) and any(hasattr(kind, key) for kind in (dict, list, set))
        _require_fit(not (is_method or re.fullmatch(r"__\w+__", key)), type(target))
    vars(target).update(state)


def _set_state(target: Any, state: Any) -> None:
    target.__setstate__(state)


def _set_stream(target: Any, state: Any) -> None:
    """Restore one of NumPy's generators, which read their buffers at any position they are told."""
    fields = state[0] if type(state) is tuple else state
    values = [*fields.values(), *fields["state"].values()]
    _require_fit(all(type(x) in (int, float, str, dict, np.ndarray) for x in values), type(target))
    _require_fit(0 <= fields["state"].get("pos", 0) <= _TWISTER_WORDS, type(target))
    _require_fit(0 <= fields.get("buffer_pos", 0) <= _PHILOX_WORDS, type(target))
    _set_state(target.bit_generator if type(target) is np.random.Generator else target, state)


def _each(module: str, names: str, rule: Any) -> dict[str, Any]:
    return {f"{module}.{name}": rule for name in names.split()}


_PATHS = "Path PurePath PosixPath PurePosixPath WindowsPath PureWindowsPath"
_NUMPY_TYPES = """bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 longlong ulonglong
    float16 float32 float64 longdouble complex64 complex128 str_ bytes_ datetime64 timedelta64"""
_STREAMS = [f"numpy.random.{module}.{name}" for name, module in _BIT_GENERATORS.items()]

MAKERS: dict[str, Maker] = {
    **_each("builtins", "tuple list set frozenset", _taking(list, tuple)),
    **_each("builtins", "int float complex bool", _taking(int, float, bool, str)),
    **_each("builtins", "str Ellipsis", _never),
    **_each("builtins", "bytes bytearray", lambda named, data=b"", *_: named(as_bytes(data))),
    "builtins.dict": _mapping,
    "builtins.range": _taking(int),
    "builtins.slice": _any_call,
    "builtins.getattr": _zone_method,
    **_each("collections", "OrderedDict Counter", _mapping),
    "collections.defaultdict": lambda named, factory=None: named(factory),
    "collections.deque": _taking(list, tuple, int, _NONE),
    "array.array": _taking(str, list),
    "array._array_reconstructor": _typed_array,
    "argparse.Namespace": _taking(),
    "types.SimpleNamespace": _taking(),
    **_each("pathlib", _PATHS, _path),
    **_each("datetime", "date time datetime timedelta timezone", _any_call),
    "zoneinfo.ZoneInfo": _never,
    "zoneinfo.ZoneInfo._unpickle": _zone,
    "decimal.Decimal": _taking(str),
    "fractions.Fraction": _fraction,
    "uuid.UUID": _blank,
    "random.Random": _taking(),
    **_each("numpy", _NUMPY_TYPES, _never),
    **dict.fromkeys([*LOW_PRECISION_FLOATS, *_STREAMS], _never),
    "numpy.random.bit_generator.SeedSequence": _never,
    "numpy.random.bit_generator.__pyx_unpickle_SeedSequence": lambda *_: np.random.SeedSequence(0),
    "numpy.random._pickle.__bit_generator_ctor": _bit_generator,
    "numpy.random._pickle.__generator_ctor": lambda *x: np.random.Generator(_bit_generator(*x)),
    "numpy.random._pickle.__randomstate_ctor": lambda *x: np.random.RandomState(_bit_generator(*x)),
    name_of(dtypes.as_dtype): _taking(str),
    "piragua._src.tensor.properties.Size": _taking(),
    **dict.fromkeys(_PLACES, _blank),
}

FILLERS: dict[str, Filler] = {
    **dict.fromkeys(("argparse.Namespace", "types.SimpleNamespace"), _set_attributes),
    **dict.fromkeys(("collections.OrderedDict", *_PLACES), _set_attributes),
    **dict.fromkeys(("uuid.UUID", "random.Random"), _set_state),
    "numpy.random.bit_generator.SeedSequence": _set_state,
    **_each("numpy.random", "mtrand.RandomState _generator.Generator", _set_stream),
    **dict.fromkeys(_STREAMS, _set_stream),
}
