"""Decoders, and the loop that drives them."""

from piragua._src.nn.decoding import *
from piragua._src.nn.decoding import Decoder as Decoder
