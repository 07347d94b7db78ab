"""Gradients."""

from piragua._src.autograd.functional import grad as grad
from piragua._src.autograd.hooks import saved_tensors_hooks as saved_tensors_hooks
from piragua._src.autograd.jacobian import hessian as hessian
from piragua._src.autograd.jacobian import jacobian as jacobian
from piragua._src.autograd.leaves import backward as backward
from piragua._src.autograd.modes import *
from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua.autograd import py_layer as py_layer
from piragua.autograd.py_layer import PyLayer as PyLayer
from piragua.autograd.py_layer import PyLayerContext as PyLayerContext

Function = PyLayer

__getattr__, __dir__ = _lazy_submodules(__name__)
