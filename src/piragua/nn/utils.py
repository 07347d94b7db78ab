"""Tools for the parameters and gradients of layers."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.nn.utils import *

_list_names(globals())
