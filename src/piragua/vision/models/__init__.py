"""Image classifiers."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.vision.models.inception import *
from piragua._src.vision.models.joined import *
from piragua._src.vision.models.mobilenet import *
from piragua._src.vision.models.plain import *
from piragua._src.vision.models.resnet import *

__getattr__, __dir__ = _lazy_submodules(__name__)
