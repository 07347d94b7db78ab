"""Tests of whether values lie in a set."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.distribution.constraints import *

_list_names(globals())
