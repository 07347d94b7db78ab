"""Scores that add up over batches."""

from piragua._src.dispatch import public as _public
from piragua._src.metric.metrics import *
from piragua._src.static import training as _training

accuracy = _public(_training.accuracy)
