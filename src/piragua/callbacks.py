"""What `Model` calls as it trains, evaluates and predicts."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.hapi.callbacks import *
from piragua._src.hapi.loggers import *

_list_names(globals())
