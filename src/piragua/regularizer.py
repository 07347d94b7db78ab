"""Weight decay."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.optimizer.regularizer import L1Decay as L1Decay
from piragua._src.optimizer.regularizer import L2Decay as L2Decay
from piragua._src.optimizer.regularizer import WeightDecayRegularizer as WeightDecayRegularizer

_list_names(globals())
