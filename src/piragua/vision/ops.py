"""The ops of object detectors."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.dispatch.opdef import publish as _publish
from piragua._src.ops.detection.boxes import *
from piragua._src.ops.detection.deformable import *
from piragua._src.ops.detection.proposals import *
from piragua._src.ops.detection.regions import *
from piragua._src.ops.detection.sensitive import *
from piragua._src.ops.detection.suppression import *
from piragua._src.ops.detection.yolo import *
from piragua._src.vision.images import decode_jpeg as decode_jpeg
from piragua._src.vision.images import read_file as read_file
from piragua._src.vision.layers import *
from piragua._src.vision.models.blocks import ConvNormActivation as ConvNormActivation

_publish(globals())

_list_names(globals())
