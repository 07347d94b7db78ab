"""Optimizers."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.optimizer.adam import *
from piragua._src.optimizer.base import Optimizer as Optimizer
from piragua._src.optimizer.descent import *
from piragua._src.optimizer.lbfgs import LBFGS as LBFGS
from piragua.optimizer import lr as lr

__getattr__, __dir__ = _lazy_submodules(__name__)
