"""Models, transforms, datasets and ops for images."""

from piragua._src.vision.images import *
from piragua.vision import ops as ops
from piragua.vision.datasets import *
from piragua.vision.models import *
from piragua.vision.transforms.functional import *
from piragua.vision.transforms.transforms import *
