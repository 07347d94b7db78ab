"""Functions that fill a tensor with first values."""

from piragua._src.nn.fills import *
from piragua._src.nn.initializers import calculate_gain as calculate_gain
