"""Windows, the mel scale, and decibels."""

from piragua._src.audio.functional import *
from piragua._src.core.lazy import list_names as _list_names

_list_names(globals())
