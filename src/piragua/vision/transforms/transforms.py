"""Transforms as classes."""

from piragua._src.vision.transforms.augmenting import *
from piragua._src.vision.transforms.fixed import *
