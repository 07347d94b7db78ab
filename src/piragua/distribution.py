"""Probability distributions."""

from piragua._src.distribution import divergences as _divergences  # noqa: F401  (fills the table)
from piragua._src.distribution.base import *
from piragua._src.distribution.continuous import *
from piragua._src.distribution.discrete import *
from piragua._src.distribution.multivariate import *
from piragua._src.distribution.transforms import *
