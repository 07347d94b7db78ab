"""Message passing and sampling on graphs."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.geometric.messages import *
from piragua._src.geometric.neighbors import *

_list_names(globals())
