"""Models that a repository's `hubconf.py` offers."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.utils import hub as _hub

help, list, load = _hub.entry_help, _hub.entry_names, _hub.load
load_state_dict_from_url = _hub.load_state_dict_from_url

_list_names(globals())
