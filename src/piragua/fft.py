"""Discrete Fourier transforms."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.fft import *

_list_names(globals())
