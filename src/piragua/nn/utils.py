"""Tools for the parameters and gradients of layers."""

from piragua._src.nn.utils import *
