"""Transforms as functions."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.vision.transforms import functional as _functional
from piragua._src.vision.transforms.functional import *

# Paddle's guide to writing a transform has users call these.
_is_pil_image = _functional.is_picture
_is_numpy_image = _functional.is_array
_is_tensor_image = _functional.is_tensor

_list_names(globals())
