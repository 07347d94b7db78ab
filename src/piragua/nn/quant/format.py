"""The layers of a quantized model that has been converted."""

from piragua._src.quantization.converted import ConvertibleQuantedLayer as ConvertibleQuantedLayer
from piragua._src.quantization.converted import LinearDequanter as LinearDequanter
from piragua._src.quantization.converted import LinearQuanter as LinearQuanter
from piragua._src.quantization.converted import LinearQuanterDequanter as LinearQuanterDequanter
