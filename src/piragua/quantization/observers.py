"""Observers, for calibration."""

from piragua._src.quantization.quanters import AbsmaxObserver as AbsmaxObserver
from piragua._src.quantization.quanters import AbsmaxObserverLayer as AbsmaxObserverLayer
from piragua._src.quantization.quanters import GroupWiseWeightObserver as GroupWiseWeightObserver
