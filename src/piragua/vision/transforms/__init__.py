"""Transforms of PIL images, arrays and tensors."""

from piragua._src.core.lazy import list_names as _list_names
from piragua.vision.transforms.functional import *
from piragua.vision.transforms.transforms import *

_list_names(globals())
