"""Transforms as functions."""

from piragua._src.vision.transforms.functional import *
