"""The meanings of ONNX's ops, beyond the table's plain rows. Importing this declares them.

A reader takes a node's inputs in order, and its attributes as keywords. An attribute of an older
opset may stand for an input of the same name. The keyword `version` gets the opset in which the op
last changed, and `outputs` the number of the node's outputs. An op that is not here is read by the
function that ONNX's schema defines it by, if there is one.
"""

from piragua._src.formats.onnx.readers import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    layers,
    quantized,
    random,
    recurrent,
    reduction,
    resize,
    sequences,
    shapes,
    signals,
    windows,
)
from piragua._src.formats.onnx.table import ONNX as ONNX
