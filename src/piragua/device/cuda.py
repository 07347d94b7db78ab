"""What scripts ask about GPUs before they choose the CPU."""

from piragua._src.tensor.devices import device_count as device_count
from piragua._src.tensor.devices import empty_cache as empty_cache
