"""Sparse tensors."""

import typing as _typing

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.sparse.functions import *
from piragua._src.sparse.products import *
from piragua._src.sparse.tensor import *

if _typing.TYPE_CHECKING:
    from piragua.sparse import nn as nn

__getattr__, __dir__ = _lazy_submodules(__name__)
