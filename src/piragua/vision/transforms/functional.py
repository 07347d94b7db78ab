"""Transforms as functions."""

from piragua._src.vision.transforms import functional as _functional
from piragua._src.vision.transforms.functional import *

# Paddle's guide to writing a transform has users call these.
_is_pil_image = _functional.is_picture
_is_numpy_image = _functional.is_array
_is_tensor_image = _functional.is_tensor
