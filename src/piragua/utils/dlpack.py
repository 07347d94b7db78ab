"""Sharing memory with other libraries."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.tensor.dlpack import *

_list_names(globals())
