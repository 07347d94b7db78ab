"""The parts of a Program, and the means to edit it."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.dispatch import Symbolic as _Symbolic
from piragua._src.static.insertion import get_current_insertion_point as get_current_insertion_point
from piragua._src.static.insertion import (
    reset_insertion_point_to_end as reset_insertion_point_to_end,
)
from piragua._src.static.insertion import (
    reset_insertion_point_to_start as reset_insertion_point_to_start,
)
from piragua._src.static.insertion import set_insertion_point as set_insertion_point
from piragua._src.static.insertion import set_insertion_point_after as set_insertion_point_after
from piragua._src.static.insertion import (
    set_insertion_point_to_block_end as set_insertion_point_to_block_end,
)
from piragua._src.static.inspection import Block as Block
from piragua._src.static.inspection import CloneOptions as CloneOptions
from piragua._src.static.inspection import IrMapping as IrMapping
from piragua._src.static.inspection import Operation as Operation
from piragua._src.static.inspection import OpOperand as OpOperand
from piragua._src.static.inspection import Type as Type
from piragua._src.static.passes import PassManager as PassManager
from piragua._src.static.program import Program as Program
from piragua._src.static.program import parse_program as parse_program
from piragua._src.static.program import translate_to_pir as translate_to_pir

Value = _Symbolic

__getattr__, __dir__ = _lazy_submodules(__name__)
