"""The automatic names of layers and parameters."""

from piragua._src.core.names import generate as generate
from piragua._src.core.names import guard as guard
from piragua._src.core.names import switch as switch
