"""Timing ops and steps."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.profiler.events import RecordEvent as RecordEvent
from piragua._src.profiler.events import TracerEventType as TracerEventType
from piragua._src.profiler.profiler import *
from piragua._src.profiler.summary import SortedKeys as SortedKeys
from piragua._src.profiler.summary import SummaryView as SummaryView

__getattr__, __dir__ = _lazy_submodules(__name__)
