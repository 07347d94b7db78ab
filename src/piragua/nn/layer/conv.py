"""Convolution layers."""

from piragua._src.nn.layers.conv import *
from piragua._src.nn.layers.conv import _ConvNd as _ConvNd
