"""Linear maps, embeddings, dropout, padding and resampling."""

from piragua._src.nn.layers.common import *
from piragua._src.nn.layers.padding import *
from piragua._src.nn.layers.vision import *
