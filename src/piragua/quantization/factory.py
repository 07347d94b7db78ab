"""What the factories of custom quanters and observers derive from."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.quantization.quanters import QuanterFactory as QuanterFactory
from piragua._src.quantization.quanters import quanter as quanter

ObserverFactory = QuanterFactory

_list_names(globals())
