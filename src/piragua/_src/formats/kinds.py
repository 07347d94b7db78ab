"""The kinds of attribute in PIR JSON, as annotations for the functions of the op table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

from piragua._src.core.dtypes import DType


class AttributeKind(NamedTuple):
    """How PIR JSON stores an attribute. Paddle refuses a file that has another kind."""

    tag: str
    is_list: bool = False


Bool: TypeAlias = Annotated[bool, AttributeKind("0.a_bool")]
Text: TypeAlias = Annotated[str, AttributeKind("0.a_str")]
I32: TypeAlias = Annotated[int, AttributeKind("0.a_i32")]
I64: TypeAlias = Annotated[int, AttributeKind("0.a_i64")]
F32: TypeAlias = Annotated[float, AttributeKind("0.a_f32")]
F64: TypeAlias = Annotated[float, AttributeKind("0.a_f64")]
I32s: TypeAlias = Annotated[Sequence[int], AttributeKind("0.a_i32", is_list=True)]
I64s: TypeAlias = Annotated[Sequence[int], AttributeKind("0.a_i64", is_list=True)]
F32s: TypeAlias = Annotated[Sequence[float], AttributeKind("0.a_f32", is_list=True)]
F64s: TypeAlias = Annotated[Sequence[float], AttributeKind("0.a_f64", is_list=True)]
IntArray: TypeAlias = Annotated[Sequence[int], AttributeKind("1.a_intarray")]
Type: TypeAlias = Annotated[DType, AttributeKind("1.a_dtype")]
MaybeType: TypeAlias = Annotated[DType | None, AttributeKind("1.a_dtype")]

_Kind = TypeVar("_Kind")
# An operand or attribute that is not read: it steers only kernels, training or unmade results.
Hint: TypeAlias = Annotated[_Kind, None]
Place: TypeAlias = Hint[Annotated[None, AttributeKind("1.a_place")]]


def kind_of(annotation: Any) -> AttributeKind | None:
    """Return the AttributeKind that an annotation carries, if it is one of those above."""
    return getattr(annotation, "__metadata__", [None])[0]


def is_hint(annotation: Any) -> bool:
    """Tell whether an annotation is a `Hint`."""
    return None in getattr(annotation, "__metadata__", ())
