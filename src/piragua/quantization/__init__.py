"""Quantization-aware training, and calibration after training."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.quantization.config import QuantConfig as QuantConfig
from piragua._src.quantization.methods import PTQ as PTQ
from piragua._src.quantization.methods import QAT as QAT
from piragua._src.quantization.quanters import BaseObserver as BaseObserver
from piragua._src.quantization.quanters import BaseQuanter as BaseQuanter
from piragua._src.quantization.quanters import quanter as quanter

__getattr__, __dir__ = _lazy_submodules(__name__)
