"""The functions that layers are made of."""

from piragua._src.ops.nn.distance import *
