"""Sharing out the optimizer's state, the gradients and the parameters."""

from piragua._src.distributed.sharding import *
