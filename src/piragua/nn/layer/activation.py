"""Activation layers."""

from piragua._src.nn.layers.activation import *
