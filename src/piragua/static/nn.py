"""Control flow, sequence ops, and functions that make their own parameters."""

from piragua._src.control import case as case
from piragua._src.control import cond as cond
from piragua._src.control import switch_case as switch_case
from piragua._src.control import while_loop as while_loop
