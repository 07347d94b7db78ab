"""Finding the op that first gives a NaN or an infinity, and counting ops by precision."""

from piragua._src.amp.debugging import *
from piragua._src.amp.debugging import __all__ as __all__
