"""Published data sets of labelled sounds."""

from piragua._src.audio.datasets import *
from piragua._src.core.lazy import list_names as _list_names

_list_names(globals())
