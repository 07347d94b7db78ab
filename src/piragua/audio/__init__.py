"""Features of sound."""

from piragua.audio import features as features
from piragua.audio import functional as functional
