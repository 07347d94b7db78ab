"""Layers that compute features of sound."""

from piragua._src.audio.features import *
from piragua._src.core.lazy import list_names as _list_names

_list_names(globals())
