"""Layers that rearrange images."""

from piragua._src.nn.layers.vision import *
