"""The layers that stand in for others in a quantized model."""

from piragua._src.quantization.layers import QuantedConv2D as QuantedConv2D
from piragua._src.quantization.layers import QuantedLinear as QuantedLinear
