"""What the factories of custom quanters and observers derive from."""

from piragua._src.quantization.quanters import QuanterFactory as QuanterFactory
from piragua._src.quantization.quanters import quanter as quanter

ObserverFactory = QuanterFactory
