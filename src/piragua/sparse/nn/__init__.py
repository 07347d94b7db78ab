"""Layers for sparse tensors."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.nn.layers.sparse import *
from piragua.sparse.nn import functional as functional

_list_names(globals())
