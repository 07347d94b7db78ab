"""Datasets of images."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.vision.datasets import *
from piragua._src.vision.folders import *

_list_names(globals())
