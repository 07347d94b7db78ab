"""Learning-rate schedules."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.optimizer.schedules import *

_list_names(globals())
