"""Pooling layers."""

from piragua._src.nn.layers.pooling import *
