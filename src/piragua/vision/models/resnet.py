"""Residual networks and their blocks."""

from piragua._src.vision.models.resnet import *
