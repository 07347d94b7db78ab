"""Build Programs op by op, and run them."""

import typing as _typing

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.dispatch import Tensor as _Tensor
from piragua._src.nn.parameter import create_parameter as create_parameter
from piragua._src.static import states as _states
from piragua._src.static.backward import append_backward as append_backward
from piragua._src.static.backward import gradients as gradients
from piragua._src.static.callbacks import Print as Print
from piragua._src.static.callbacks import py_func as py_func
from piragua._src.static.executor import BuildStrategy as BuildStrategy
from piragua._src.static.executor import CompiledProgram as CompiledProgram
from piragua._src.static.executor import Executor as Executor
from piragua._src.static.layers import WeightNormParamAttr as WeightNormParamAttr
from piragua._src.static.program import Program as Program
from piragua._src.static.program import data as data
from piragua._src.static.program import default_main_program as default_main_program
from piragua._src.static.program import default_startup_program as default_startup_program
from piragua._src.static.program import program_guard as program_guard
from piragua._src.static.saving import deserialize_persistables as deserialize_persistables
from piragua._src.static.saving import deserialize_program as deserialize_program
from piragua._src.static.saving import load_from_file as load_from_file
from piragua._src.static.saving import load_inference_model as load_inference_model
from piragua._src.static.saving import normalize_program as normalize_program
from piragua._src.static.saving import save_inference_model as save_inference_model
from piragua._src.static.saving import save_to_file as save_to_file
from piragua._src.static.saving import serialize_persistables as serialize_persistables
from piragua._src.static.saving import serialize_program as serialize_program
from piragua._src.static.scopes import Scope as Scope
from piragua._src.static.scopes import global_scope as global_scope
from piragua._src.static.scopes import scope_guard as scope_guard
from piragua._src.static.spec import InputSpec as InputSpec
from piragua._src.static.states import load_program_state as load_program_state
from piragua._src.static.states import set_program_state as set_program_state
from piragua._src.static.training import ExponentialMovingAverage as ExponentialMovingAverage
from piragua._src.static.training import accuracy as accuracy
from piragua._src.static.training import auc as auc
from piragua._src.static.training import cpu_places as cpu_places
from piragua._src.static.training import create_global_var as create_global_var
from piragua._src.static.training import cuda_places as cuda_places
from piragua._src.static.training import device_guard as device_guard
from piragua._src.static.training import name_scope as name_scope

Variable = _Tensor  # as in Paddle, an eager tensor is one too
save, load = _states.save_program_state, _states.load_into_program

if _typing.TYPE_CHECKING:
    from piragua.static import nn as nn

__getattr__, __dir__ = _lazy_submodules(__name__, load_vars="io", save_vars="io")
