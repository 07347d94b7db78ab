"""Normalisation layers."""

from piragua._src.nn.layers.norm import *
from piragua._src.nn.layers.norm import _BatchNormBase as _BatchNormBase
from piragua._src.nn.layers.norm import _InstanceNormBase as _InstanceNormBase
