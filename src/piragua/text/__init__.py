"""Data sets of text, and decoding of tag sequences."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.nn.viterbi import *
from piragua.text import datasets as datasets
from piragua.text.datasets import *

_list_names(globals())
