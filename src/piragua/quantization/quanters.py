"""Quanters, for training."""

from piragua._src.quantization.quanters import (
    FakeQuanterWithAbsMaxObserver as FakeQuanterWithAbsMaxObserver,
)
from piragua._src.quantization.quanters import (
    FakeQuanterWithAbsMaxObserverLayer as FakeQuanterWithAbsMaxObserverLayer,
)
