"""Functions whose gradient the user writes."""

from piragua._src.autograd.py_layer import PyLayer as PyLayer
from piragua._src.autograd.py_layer import PyLayerContext as PyLayerContext
from piragua._src.core.lazy import list_names as _list_names

_list_names(globals())
