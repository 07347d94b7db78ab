"""The ways to give a parameter its first value."""

from piragua._src.nn.initializers import *

__path__: list[str] = []  # Paddle's is a package, and its submodules are imported by name
