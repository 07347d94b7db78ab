"""Classes that Paddle defines in C++."""

from piragua._src.core.places import CPUPlace as CPUPlace
from piragua._src.static.scopes import DenseTensor as DenseTensor
from piragua._src.static.scopes import Scope as Scope

LoDTensor = DenseTensor
