"""Collectives that return their result and have a gradient. Paddle has no such module."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.distributed.functional import *

_list_names(globals())
