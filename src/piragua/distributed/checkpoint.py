"""Checkpoints that load on any number of ranks."""

from piragua._src.distributed.checkpoints import *
