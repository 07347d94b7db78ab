"""Layers that compute features of sound."""

from piragua._src.audio.features import *
