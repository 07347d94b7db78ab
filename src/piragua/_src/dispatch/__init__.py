"""Op definitions, tensor handles, and the one place that asks "eager or static?"."""

from piragua._src.dispatch.attributes import Axes, Axis, Ints, Number, Sizes
from piragua._src.dispatch.keywords import public
from piragua._src.dispatch.opdef import OpDef, op
from piragua._src.dispatch.state import OPS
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
    "public",
    "wrap",
]
