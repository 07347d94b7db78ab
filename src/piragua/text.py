"""Decoding of tag sequences."""

from piragua._src.nn.viterbi import *
