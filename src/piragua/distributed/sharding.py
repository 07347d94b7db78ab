"""Sharing out the optimizer's state, the gradients and the parameters."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.distributed.sharding import *

_list_names(globals())
