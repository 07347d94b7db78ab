"""Losses as layers."""

from piragua._src.nn.layers.loss import *
