"""Paddle's choice among its kernels for attention."""

from piragua._src.compat.attention import SDPBackend as SDPBackend
from piragua._src.compat.attention import sdpa_kernel as sdpa_kernel
from piragua._src.core.lazy import list_names as _list_names

_list_names(globals())
