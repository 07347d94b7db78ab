"""Transforms as classes."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.vision.transforms.augmenting import *
from piragua._src.vision.transforms.fixed import *

_list_names(globals())
