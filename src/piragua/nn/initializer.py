"""The ways to give a parameter its first value."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.nn.initializers import *

__path__: list[str] = []  # Paddle's is a package, and its submodules are imported by name

_list_names(globals())
