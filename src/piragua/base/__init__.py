"""Names that scripts for Paddle 1 and 2 call."""

from piragua._src.compat.lod_tensors import create_lod_tensor as create_lod_tensor
from piragua._src.compat.lod_tensors import (
    create_random_int_lodtensor as create_random_int_lodtensor,
)
from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.core.places import CPUPlace as CPUPlace
from piragua._src.core.places import CUDAPlace as CUDAPlace
from piragua._src.nn.parameter import ParamAttr as ParamAttr
from piragua._src.static.executor import CompiledProgram as CompiledProgram
from piragua._src.static.executor import Executor as Executor
from piragua._src.static.program import Program as Program
from piragua._src.static.program import default_main_program as default_main_program
from piragua._src.static.program import default_startup_program as default_startup_program
from piragua._src.static.program import program_guard as program_guard
from piragua._src.static.scopes import DenseTensor as DenseTensor
from piragua._src.static.scopes import Scope as Scope
from piragua._src.static.scopes import global_scope as global_scope
from piragua._src.static.scopes import scope_guard as scope_guard
from piragua._src.tensor.devices import is_compiled_with_cuda as is_compiled_with_cuda

LoDTensor = Tensor = DenseTensor

__getattr__, __dir__ = _lazy_submodules(__name__)
