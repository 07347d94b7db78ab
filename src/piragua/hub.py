"""Models that a repository's `hubconf.py` offers."""

from piragua._src.utils import hub as _hub

help, list, load = _hub.entry_help, _hub.entry_names, _hub.load
