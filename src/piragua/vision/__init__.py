"""Models, transforms, datasets and ops for images."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.vision.images import *
from piragua.vision import datasets as datasets
from piragua.vision import models as models
from piragua.vision import ops as ops
from piragua.vision import transforms as transforms
from piragua.vision.datasets import *
from piragua.vision.models import *
from piragua.vision.transforms.functional import *
from piragua.vision.transforms.transforms import *

__getattr__, __dir__ = _lazy_submodules(__name__)
