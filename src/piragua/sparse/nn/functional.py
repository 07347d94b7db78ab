"""The functions that layers for sparse tensors are made of."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.sparse.activations import *
from piragua._src.sparse.windows import *

_list_names(globals())
