"""The ways to give a parameter its first value."""

from piragua._src.nn.initializers import *
