"""Functions that take and return what PyTorch's do, where Paddle's of the same name do not."""

from piragua._src.compat.pytorch.functions import *
from piragua._src.core.lazy import list_names as _list_names
from piragua.compat import nn as nn

_list_names(globals())
