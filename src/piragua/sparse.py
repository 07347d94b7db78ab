"""Sparse tensors."""

from piragua._src.sparse.functions import *
from piragua._src.sparse.products import *
from piragua._src.sparse.tensor import *
