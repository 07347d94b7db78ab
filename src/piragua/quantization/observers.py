"""Observers, for calibration."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.quantization.quanters import AbsmaxObserver as AbsmaxObserver
from piragua._src.quantization.quanters import AbsmaxObserverLayer as AbsmaxObserverLayer
from piragua._src.quantization.quanters import GroupWiseWeightObserver as GroupWiseWeightObserver

_list_names(globals())
