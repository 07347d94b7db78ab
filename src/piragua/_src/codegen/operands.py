"""What an emitter knows of a value: its name in the text, and its type."""

from __future__ import annotations

import functools
from typing import NamedTuple

from piragua._src.core.dtypes import DType, bool_, float32, float64

_NAMES = {bool_: "i1", float32: "float", float64: "double"}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    """Return LLVM's name for a scalar or a vector."""
    element = _NAMES.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Operand:
    """A scalar or a vector in generated code. It prints as LLVM writes an operand."""

    __slots__ = ("dtype", "known", "lanes", "name")

    def __init__(self, name: str, dtype: DType, lanes: int = 1, known: float | None = None) -> None:
        self.name, self.dtype, self.lanes = name, dtype, lanes
        self.known = known  # the value, if it is a constant

    @property
    def type(self) -> str:
        """LLVM's name for the type."""
        return type_name(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as it ends the name of an intrinsic."""
        kind = "f" if self.dtype in (float32, float64) else "i"
        element = f"{kind}{8 * self.dtype.itemsize}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"


class Opaque(NamedTuple):
    """An argument of an intrinsic, whose type the language cannot compute with."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"
