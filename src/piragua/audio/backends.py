"""The choice of the library that reads and writes sound."""

from piragua._src.audio.files import get_current_backend as get_current_backend
from piragua._src.audio.files import list_available_backends as list_available_backends
from piragua._src.audio.files import set_backend as set_backend
from piragua._src.core.lazy import list_names as _list_names

_list_names(globals())
