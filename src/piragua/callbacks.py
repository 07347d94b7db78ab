"""What `Model` calls as it trains, evaluates and predicts."""

from piragua._src.hapi.callbacks import *
from piragua._src.hapi.loggers import *
