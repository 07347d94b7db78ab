"""The parts of a Program."""

from piragua._src.dispatch import Symbolic as _Symbolic
from piragua._src.static.inspection import Block as Block
from piragua._src.static.inspection import Operation as Operation
from piragua._src.static.inspection import OpOperand as OpOperand
from piragua._src.static.program import Program as Program
from piragua._src.static.program import parse_program as parse_program

Value = _Symbolic
