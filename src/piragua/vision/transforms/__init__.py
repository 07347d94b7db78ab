"""Transforms of PIL images, arrays and tensors."""

from piragua.vision.transforms.functional import *
from piragua.vision.transforms.transforms import *
