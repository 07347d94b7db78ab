"""Scores that add up over batches."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.dispatch import public as _public
from piragua._src.metric.metrics import *
from piragua._src.static import training as _training

accuracy = _public(_training.accuracy)

__getattr__, __dir__ = _lazy_submodules(__name__)
