"""Collectives that return their result and have a gradient. Paddle has no such module."""

from piragua._src.distributed.functional import *
