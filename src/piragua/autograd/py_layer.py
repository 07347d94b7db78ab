"""Functions whose gradient the user writes."""

from piragua._src.autograd.py_layer import PyLayer as PyLayer
from piragua._src.autograd.py_layer import PyLayerContext as PyLayerContext
