"""Learning-rate schedules."""

from piragua._src.optimizer.schedules import *
