"""Op definitions, tensor handles, and the one place that asks "eager or static?"."""

from piragua._src.dispatch import operators, tracer  # noqa: F401  (they complete the tensors)
from piragua._src.dispatch.attributes import Axes, Axis, Ints, Number, Sizes
from piragua._src.dispatch.keywords import public
from piragua._src.dispatch.opdef import OPS, OpDef, op, opdef_of
from piragua._src.dispatch.tensor import Array, Symbolic, Tensor, wrap
from piragua._src.dispatch.traits import Amp, Effect, Tag

__all__ = [
    "OPS",
    "Amp",
    "Array",
    "Axes",
    "Axis",
    "Effect",
    "Ints",
    "Number",
    "OpDef",
    "Sizes",
    "Symbolic",
    "Tag",
    "Tensor",
    "op",
    "opdef_of",
    "public",
    "wrap",
]
