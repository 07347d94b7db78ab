"""Classes that Paddle defines in C++."""

from piragua._src.core.places import CPUPlace as CPUPlace
from piragua._src.inference import config as _config
from piragua._src.inference import kinds as _kinds
from piragua._src.inference.first_predictor import PaddleBuf as PaddleBuf
from piragua._src.inference.first_predictor import PaddleTensor as PaddleTensor
from piragua._src.inference.first_predictor import (
    create_paddle_predictor as create_paddle_predictor,
)
from piragua._src.static.scopes import DenseTensor as DenseTensor
from piragua._src.static.scopes import Scope as Scope

LoDTensor = DenseTensor
AnalysisConfig = _config.Config
PaddleDType = _kinds.DataType
