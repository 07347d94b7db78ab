"""Running saved models."""

from piragua._src.inference.config import Config
from piragua._src.inference.handle import Handle as Tensor
from piragua._src.inference.kinds import (
    DataType,
    PlaceType,
    PrecisionType,
    get_num_bytes_of_data_type,
)
from piragua._src.inference.predictor import Predictor, PredictorPool, create_predictor, get_version

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]
