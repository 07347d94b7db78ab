"""Attention under the names of Paddle's GPU kernels."""

from piragua._src.ops.nn.attention import *
from piragua._src.ops.nn.attention import flash_attention as flash_attention
