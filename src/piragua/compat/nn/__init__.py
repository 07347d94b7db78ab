"""Layers with PyTorch's options and weights."""

from piragua._src.compat.pytorch.attention import MultiheadAttention as MultiheadAttention
from piragua._src.compat.pytorch.layers import *
from piragua._src.core.lazy import list_names as _list_names
from piragua.compat.nn import functional as functional

_list_names(globals())
