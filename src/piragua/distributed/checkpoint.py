"""Checkpoints that load on any number of ranks."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.distributed.checkpoints import *

_list_names(globals())
