"""What Paddle 1's variables, blocks, Programs and Layers do besides ours. Importing attaches it.

Operators, shapes and truth change only in a Program with an input from `fluid`, and only for the
script's own code.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from piragua._src.compat.fluid.calling import adopted, declared_shape, layer, named, op, written
from piragua._src.compat.fluid.helpers import LayerHelper, LayerObjectHelper
from piragua._src.compat.fluid.tensors import create_global_var, create_tensor
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.state import state, using
from piragua._src.nn.layer import Layer
from piragua._src.ops.basic import full
from piragua._src.static.builder import owner_of
from piragua._src.static.inspection import Block
from piragua._src.static.program import Program, program_guard
from piragua._src.static.scopes import DenseTensor
from piragua._src.tensor.properties import Size

_programs = weakref.WeakSet[Program]()
_OPERATORS = {
    **{name: f"elementwise_{name}" for name in ("add", "sub", "mul", "pow", "mod", "floordiv")},
    **{"truediv": "elementwise_div", "eq": "equal", "ne": "not_equal", "lt": "less_than"},
    **{"le": "less_equal", "gt": "greater_than", "ge": "greater_equal"},
}


def follow_paddle_1(program: Program) -> None:
    """Give the variables of a Program the operators of Paddle 1."""
    _attach_operators()
    _programs.add(program)


def _for_scripts(name: str, older: Callable[..., Any]) -> None:
    member = getattr(Tensor, name)
    usual = getattr(member, "fget", member)

    @functools.wraps(usual)
    def method(self: Symbolic, *args: Any) -> Any:
        is_ours = str(sys._getframe(1).f_globals.get("__name__")).startswith("piragua.")
        if is_ours or state.tracer is None or owner_of(self._value.block) not in _programs:
            return usual(self, *args)
        return older(self, *args) if name == "shape" else older(*adopted((self, *args)))

    setattr(Symbolic, name, method if usual is member else property(method))


def _binary(name: str, x: Tensor, y: Any) -> Any:
    """The left operand decides the dtype. A right one with an open batch starts at axis 0."""
    kind = _OPERATORS[name]
    if not isinstance(y, Tensor):
        if name != "truediv" or x.dtype.kind != "i" or not isinstance(y, (int, float)):
            return named(getattr(Tensor, f"__{name}__")(x, y), name)
        y = op("fill_constant", shape=[1], dtype=x.dtype, value=y)
    y = y if y.dtype is x.dtype else op("cast", X=y, out_dtype=x.dtype)
    return op(kind, X=x, Y=y, axis=0 if y.ndim < x.ndim and y.shape[:1] == [-1] else -1)


def _shape(x: Tensor) -> Size:
    shape = x.shape
    shape[:] = declared_shape(x) if x.meta.layout is Layout.DENSE else shape
    return shape


@functools.cache
def _attach_operators() -> None:
    for name in _OPERATORS:
        _for_scripts(f"__{name}__", functools.partial(_binary, name))
    _for_scripts("__bool__", lambda self: True)  # scripts write `if mask:` for `is not None`
    _for_scripts("shape", _shape)
    _for_scripts("__getitem__", layer(Tensor.__getitem__))


class _DenseTensor(DenseTensor):
    _get_dims = DenseTensor.shape


class _Program(Program):
    @contextlib.contextmanager
    def _optimized_guard(self, param_and_grads: Any = None) -> Iterator[None]:
        """Mark ops as part of training, which a clone for testing leaves out."""
        with using(grad_enabled=False):
            yield

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> Any:
        return self._optimized_guard()

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        """Return the printed form."""
        return str(self)


class _Block(Block):
    @property
    def vars(self) -> dict[str, Tensor]:
        """The inputs, the parameters and the results that have names."""
        program = self.program
        return {
            x: program.find(x)
            for x in (*program.ir.inputs(), *program.ir.parameters, *program.named)
        }

    def has_var(self, name: str) -> bool:
        """Tell whether something is called `name`."""
        return name in self.vars

    def iter_parameters(self) -> Iterator[Tensor]:
        """Yield the parameters of its Program."""
        return iter(self.all_parameters())

    def create_var(
        self,
        name: str | None = None,
        shape: Any = None,
        dtype: Any = "float32",
        persistable: bool = False,
        lod_level: int = 0,
        stop_gradient: bool = False,
    ) -> Tensor:
        """Return the variable called `name`, or a new one for an op to write to."""
        if name is not None and self.has_var(name):
            return self.var(name)
        with program_guard(self.program) if state.tracer is None else contextlib.nullcontext():
            if persistable:
                return create_global_var(shape or [1], 0, dtype, True, name=name)
            tensor = create_tensor(dtype, name)
            return tensor if shape is None else written(_open(shape, dtype), tensor)

    def append_op(
        self, type: str, inputs: Any = None, outputs: Any = None, attrs: Any = None
    ) -> None:
        """Give the tensors in `outputs` the results of the op `type`."""
        LayerHelper(type).append_op(type, inputs, outputs, attrs)


def _open(shape: Any, dtype: Any) -> Tensor:
    """Return zeros in which a length of -1 is unknown, as `py_func` reads it from a variable."""
    unknown = as_size(op("arg_max", X=full((1,), 0, "float32"), axis=0))
    return full([unknown if n is None or n < 0 else n for n in shape], 0, dtype)


Layer._helper = LayerObjectHelper("layer")  # type: ignore[assignment]
for _extension in (_DenseTensor, _Program, _Block):
    for _name, _member in vars(_extension).items():
        if not _name.startswith("__"):
            setattr(_extension.__base__, _name, _member)
