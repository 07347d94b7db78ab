"""What the function of an elementwise op may call."""

from piragua._src.extend.scalar import *
