"""Quanters, for training."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.quantization.quanters import (
    FakeQuanterWithAbsMaxObserver as FakeQuanterWithAbsMaxObserver,
)
from piragua._src.quantization.quanters import (
    FakeQuanterWithAbsMaxObserverLayer as FakeQuanterWithAbsMaxObserverLayer,
)

_list_names(globals())
