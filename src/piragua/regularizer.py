"""Weight decay."""

from piragua._src.optimizer.regularizer import L1Decay as L1Decay
from piragua._src.optimizer.regularizer import L2Decay as L2Decay
from piragua._src.optimizer.regularizer import WeightDecayRegularizer as WeightDecayRegularizer
