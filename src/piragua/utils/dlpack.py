"""Sharing memory with other libraries."""

from piragua._src.tensor.dlpack import *
