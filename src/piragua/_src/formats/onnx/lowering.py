"""Replays a Program into one that has only ONNX's nodes, constants, loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.control.regions import Region
from piragua._src.core import sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import leaves
from piragua._src.dispatch import OpDef, Tag, Tensor, devices, structure, wrap
from piragua._src.dispatch.primitive import Primitive
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.formats.forms import Written
from piragua._src.formats.model import UnsupportedOps
from piragua._src.formats.onnx.nodes import (
    Missing,
    Node,
    NodeTracer,
    array_of,
    constant,
    nodes,
    stored_in,
)
from piragua._src.formats.onnx.writers import rule_for
from piragua._src.ir.program import (
    Block,
    Literal,
    Operation,
    Program,
    flatten_operands,
    map_operands,
)
from piragua._src.ops.quantized import dequantize_linear, fake_quantize
from piragua._src.runtime.interpreter import Interpreter

_MAX_GROWTH = 1 << 12  # bytes; a constant that grows by more is left for the runtime to make
_REFUSAL = "cannot convert the model to ONNX"


def lowered(source: Program, opset: int) -> Program:
    """Return a Program of nodes. One error lists all that the results need and ONNX lacks."""
    metas = {name: value.meta for name, value in source.inputs().items()}
    if ragged := [name for name, meta in metas.items() if meta.lod]:
        raise NotImplementedError(f"{_REFUSAL}: the input {ragged[0]!r} holds LoD sequences")
    names = [name for name, _ in source.outputs()]
    with using(tracer=None, grad_enabled=False, amp=None), devices.using(None):
        program = trace(Interpreter(source), metas, names, _Lowering(opset, source))
    unsupported = UnsupportedOps()
    for op in program.block.walk():
        if isinstance(op.definition, Missing):
            unsupported.ops.add(op.definition.name)
    unsupported.report(_REFUSAL)
    for op in list(program.block.walk()):
        _join_bias(program, op)
    program.block.sweep()
    return program


def needed_opset(program: Program) -> int:
    """Return the first operator set that has all the nodes of a lowered Program."""
    definitions = (op.definition for op in program.block.walk())
    return max((x.version for x in definitions if isinstance(x, Node)), default=0)


class _Lowering(NodeTracer):
    """Records each op as the table says that it is written, or as its value if that is known."""

    def __init__(self, opset: int, source: Program) -> None:
        super().__init__(opset)
        self._names = {tensor: name for name, tensor in source.parameters.items()}
        self.program.parameters.update(source.parameters)

    def append(
        self,
        op: Primitive,
        operands: tuple[Any, ...],
        attrs: tuple[Any, ...],
        result_metas: Sequence[Meta],
        blocks: Sequence[Block] = (),
    ) -> list[Tensor]:
        assert isinstance(op, OpDef)
        if op.is_interface or isinstance(op, Region):
            return super().append(op, operands, attrs, result_metas, blocks)
        if op is structure.constant:
            return [constant(attrs[0].array)]
        if Tag.UNSAVED in op.tags:
            return list(operands)
        outer, self.wanted = self.wanted, result_metas
        try:
            return _folded(op, operands, attrs, result_metas) or self._written(op, operands, attrs)
        except NotImplementedError as limit:
            absent = Missing(f"{op.label} {limit}".strip(), op.effects)
            return self.record(absent, operands, {}, result_metas)
        finally:
            self.wanted = outer

    def _written(
        self, op: OpDef[Any], operands: tuple[Any, ...], attrs: tuple[Any, ...]
    ) -> list[Tensor]:
        metas = [*(x.meta for x in flatten_operands(operands)), *self.wanted]
        answer = rule_for(op, metas)(*operands, *attrs)
        if answer is NotImplemented:
            answer = op.decompose(*operands, *attrs)  # type: ignore[misc]
        if isinstance(answer, Written):
            return nodes(answer.form.name, *answer.operands, out=self.wanted, **answer.attrs)
        return [self.lift(x) for x in leaves(answer)]


def _folded(
    op: OpDef[Any], operands: tuple[Any, ...], attrs: tuple[Any, ...], metas: Sequence[Meta]
) -> list[Tensor] | None:
    """Return the results of an op on constants. Quantized weights stay as they are stored."""
    if op.effects or sizes.symbols_in(attrs) or op in (dequantize_linear, fake_quantize):
        return None
    if any(x.layout is not Layout.DENSE or x.lod or not sizes.is_known(x.shape) for x in metas):
        return None
    tensors = flatten_operands(operands)
    if any(array_of(x) is None for x in tensors):
        return None
    if _bytes_in(metas) > _bytes_in([x.meta for x in tensors]) + _MAX_GROWTH:
        return None
    known = map_operands(lambda x: wrap(array_of(x)), operands)  # type: ignore[arg-type]
    try:
        with using(tracer=None, tuned=False):
            results = op.replay(known, attrs, ())
    except (ValueError, IndexError, ArithmeticError):  # a run may never get there
        return None
    return [constant(result._array) for result in results]


def _bytes_in(metas: Sequence[Meta]) -> int:
    return sum(int(meta.numel) * meta.dtype.itemsize for meta in metas)


def _join_bias(program: Program, add: Operation) -> None:
    """Make a constant that is added to each channel of a convolution the bias of that."""
    if add.definition.name != "Add":
        return
    total, term = add.operands
    conv, bias = total.producer, stored_in(program, term)
    if conv is None or bias is None or conv.definition.name not in ("Conv", "ConvTranspose"):
        return
    channels, rank = total.meta.shape[1], total.meta.rank
    padded = (1,) * (rank - bias.ndim) + bias.shape
    if len(conv.operands) > 2 or len(total.users) > 1 or padded != (1, channels, *[1] * (rank - 2)):
        return
    meta = term.meta.with_shape((channels,))
    data = {"value": Literal(np.reshape(bias, -1))}
    flat = program.block.append(structure.constant, (), data, [meta]).result
    conv.operands += (flat,)
    flat.users[conv] = None
    add.result.replace_with(total)
    add.erase()
