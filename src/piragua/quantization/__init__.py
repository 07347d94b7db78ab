"""Quantization-aware training, and calibration after training."""

import typing as _typing

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.quantization.config import QuantConfig as QuantConfig
from piragua._src.quantization.methods import PTQ as PTQ
from piragua._src.quantization.methods import QAT as QAT
from piragua._src.quantization.quanters import BaseObserver as BaseObserver
from piragua._src.quantization.quanters import BaseQuanter as BaseQuanter
from piragua._src.quantization.quanters import quanter as quanter

if _typing.TYPE_CHECKING:
    from piragua.quantization import factory as factory
    from piragua.quantization import observers as observers
    from piragua.quantization import quanters as quanters

# Paddle 2's interface. Its calibration is made of placeholders.
_OLDER = """AbsmaxQuantizer HistQuantizer ImperativePTQ ImperativeQuantAware KLQuantizer PTQConfig
    PerChannelAbsmaxQuantizer SUPPORT_ACT_QUANTIZERS SUPPORT_WT_QUANTIZERS"""

__getattr__, __dir__ = _lazy_submodules(__name__, **dict.fromkeys(_OLDER.split(), "imperative"))
