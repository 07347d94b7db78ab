"""Functions that fill a tensor with first values."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.nn.fills import *
from piragua._src.nn.initializers import calculate_gain as calculate_gain

_list_names(globals())
