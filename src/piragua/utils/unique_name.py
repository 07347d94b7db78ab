"""The automatic names of layers and parameters."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.core.names import generate as generate
from piragua._src.core.names import guard as guard
from piragua._src.core.names import switch as switch

_list_names(globals())
