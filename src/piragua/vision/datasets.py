"""Datasets of images."""

from piragua._src.vision.datasets import *
from piragua._src.vision.folders import *
