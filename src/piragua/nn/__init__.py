"""Layers."""

import typing as _typing

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.nn.containers import *
from piragua._src.nn.decoding import *
from piragua._src.nn.layer import Layer as Layer
from piragua._src.nn.layers.activation import *
from piragua._src.nn.layers.attention import *
from piragua._src.nn.layers.cells import *
from piragua._src.nn.layers.common import *
from piragua._src.nn.layers.conv import *
from piragua._src.nn.layers.loss import *
from piragua._src.nn.layers.norm import *
from piragua._src.nn.layers.padding import *
from piragua._src.nn.layers.pooling import *
from piragua._src.nn.layers.recurrent import *
from piragua._src.nn.layers.transformer import *
from piragua._src.nn.layers.vision import *
from piragua._src.nn.parameter import Parameter as Parameter
from piragua._src.optimizer.clip import *

Module, ModuleDict, ModuleList = Layer, LayerDict, LayerList  # noqa: F405

if _typing.TYPE_CHECKING:
    from piragua.nn import attention as attention
    from piragua.nn import functional as functional
    from piragua.nn import init as init
    from piragua.nn import initializer as initializer
    from piragua.nn import utils as utils

__getattr__, __dir__ = _lazy_submodules(__name__)
