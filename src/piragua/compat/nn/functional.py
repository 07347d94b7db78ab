"""The functions of layers, with PyTorch's options."""

from piragua._src.compat.pytorch.functional import *
from piragua._src.core.lazy import list_names as _list_names

_list_names(globals())
