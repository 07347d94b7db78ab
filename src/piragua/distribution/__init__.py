"""Probability distributions."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.distribution import divergences as _divergences  # noqa: F401  (fills the table)
from piragua._src.distribution.base import *
from piragua._src.distribution.continuous import *
from piragua._src.distribution.discrete import *
from piragua._src.distribution.multivariate import *
from piragua._src.distribution.transforms import *
from piragua.distribution import constraint as constraint

__getattr__, __dir__ = _lazy_submodules(__name__)
