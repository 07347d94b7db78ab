"""Makes the offsets of sequences plain tensors, which generated code reads as it runs.

The Program is traced again, and each value with a LoD is held as a `with_lod` of plain rows and
offsets. An op gets the rows, and its result gets the offsets that its meta rule passes on. So the
only `with_lod`s that stay are those before an output, or before an op that needs the LoD itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from piragua._src.core import sizes
from piragua._src.core.dtypes import int64
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.sizes import Size
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Symbolic, Tag, Tensor, structure
from piragua._src.dispatch.modes import Proceed
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer, trace
from piragua._src.ir.program import Operation, Program, Value, flatten_operands, map_operands
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.lod import like_rows_of, lod_offsets, with_lod, without_lod
from piragua._src.ops.ragged import checked_offsets, row_count
from piragua._src.runtime.interpreter import Interpreter
from piragua._src.runtime.lod import LodInterface


class _UndeclaredError(Exception):
    """An op reads a LoD that only a run can tell of."""


class _Parts(NamedTuple):
    """A tensor with a LoD, taken apart."""

    rows: Tensor
    levels: Sequence[Tensor]  # the outermost first


def separate_offsets(program: Program) -> None:
    """Rewrite `program` in place, unless it does not declare all the LoD that its values have."""
    if not program.has_lod() or any(map(_loses_track, program.block.walk())):
        return
    inputs = {name: value.meta for name, value in program.inputs().items()}
    names = [name for name, _ in program.outputs()]
    try:
        copy = trace(Interpreter(program), inputs, names, _OffsetsTracer())
    except _UndeclaredError:
        return
    program.block, program.parameters = copy.block, copy.parameters


def _loses_track(op: Operation) -> bool:
    """Tell whether a loop, a branch or a tensor array holds LoDs of different numbers of levels."""
    if not op.results:
        return False
    if op.blocks:
        sources = [block.ops[-1].operands[0] for block in op.blocks]
        sources += [x for x in op.operands if isinstance(x, tuple)]  # a loop's first values
        pairs = [x for values in sources for x in zip(values[::-1], op.results[::-1], strict=False)]
    else:
        arrays = [x for x in op.results if x.meta.layout is Layout.ARRAY]
        pairs = [(x, array) for x in flatten_operands(op.operands) for array in arrays]
    return any(x.meta.lod and len(x.meta.lod) != len(result.meta.lod) for x, result in pairs)


class _OffsetsTracer(Tracer):
    """Records each op on the rows of its operands."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs: dict[Value, _Parts] = {}
        self._divided: dict[Value, Size] = {}  # what some offsets are known to rise to

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Record a call."""
        operands = map_operands(self.lift, operands)
        is_ours = not any(kernel.is_from_user for kernel in op.kernels)
        if op is lod_offsets:
            return self._level(operands[0], *attrs)
        if op is with_lod:
            return self._relabelled(*operands)
        if op is without_lod:
            return self._parts(operands[0]).rows
        if op is like_rows_of:
            return self._relabelled(operands[0], self._parts(operands[1]).levels)
        if Tag.READS_LOD in op.tags and op.decompose and is_ours:
            return op.decompose(*operands, *attrs)
        has_lod = any(x.meta.lod for x in flatten_operands(operands))
        if has_lod and is_ours and (results := self._on_rows(op, operands, attrs, proceed)):
            return results[0]
        result = super().apply(op, operands, attrs, proceed)
        if op is structure.data and result.meta.lod:
            self._inputs[result._value] = self._parts(result)
        return result

    def _on_rows(
        self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed
    ) -> list[Any]:
        """Return a list of what the op gives, or an empty one if it needs the LoD itself."""
        sources = flatten_operands(operands)
        numbers = iter(range(len(sources)))

        def marked(x: Tensor) -> Meta:
            """In place of each level's offsets, the meta rule is told where they are."""
            number = next(numbers)
            return x.meta._replace(lod=tuple((number, n) for n in range(len(x.meta.lod))))

        metas, packer = op.result_metas(map_operands(marked, operands), attrs)
        layouts = {meta.layout for meta in (*metas, *(x.meta for x in sources))}
        is_own_lod = any(None in meta.lod for meta in metas)
        if op.effects or not metas or is_own_lod or layouts != {Layout.DENSE}:
            return []
        parts = {x: self._parts(x) for x in sources}
        rows = super().apply(op, map_operands(lambda x: parts[x].rows, operands), attrs, proceed)
        results = []
        for result, meta in zip(as_list(rows), metas, strict=True):
            levels = [parts[sources[mark[0]]].levels[mark[1]] for mark in meta.lod if mark]
            results.append(self._joined(result, levels))
        return [packer(results)]

    def _recorded(self, op: Primitive, operands: Operands, attrs: Attrs = ()) -> Any:
        metas, _ = op.result_metas(map_operands(lambda x: x.meta, operands), attrs)
        return self.append(op, operands, attrs, metas)[0]

    def _joined(self, rows: Tensor, levels: Sequence[Tensor]) -> Tensor:
        return self._recorded(with_lod, (rows, tuple(levels))) if levels else rows

    def _parts(self, x: Symbolic) -> _Parts:
        if not x.meta.lod:
            return _Parts(x, ())
        maker = x._value.producer
        if maker is not None and maker.definition is with_lod:
            return _Parts(*map_operands(symbolic, maker.operands))
        if x._value in self._inputs:
            return self._inputs[x._value]
        levels = [self._recorded(lod_offsets, (x,), (n, None)) for n in range(len(x.meta.lod))]
        rows = self._recorded(without_lod, (x,))
        for level, count in zip(levels, _counts(rows, levels), strict=True):
            self._divided[level._value] = count
        return _Parts(rows, levels)

    def _level(self, x: Symbolic, level: int, count: Size | None) -> Tensor:
        rows, levels = self._parts(x)
        if not -len(levels) <= level < len(levels):
            raise _UndeclaredError
        offsets = levels[level]
        if count is None or row_count(offsets) == count + 1:
            return offsets
        return checked_offsets(offsets, _counts(rows, levels)[level], count)

    def _relabelled(self, x: Symbolic, levels: Sequence[Tensor]) -> Tensor:
        """Return `x` with other offsets, which are checked unless they are known to fit."""
        rows = self._parts(x).rows
        flat = [reshape(y, (y.meta.numel,)) if y.ndim != 1 else y for y in levels]
        vectors = [self._parts(self.lift(as_type(y, int64))).rows for y in flat]
        checked = []
        for offsets, count in zip(vectors, _counts(rows, vectors), strict=True):
            if self._divided.get(self.lift(offsets)._value) != count:
                offsets = checked_offsets(offsets, count, row_count(offsets) - 1)
                self._divided[self.lift(offsets)._value] = count
            checked.append(offsets)
        return self._joined(rows, checked)


def _counts(rows: Tensor, levels: Sequence[Tensor]) -> list[Size]:
    """Return how many things each level divides: the sequences of the next one, or the rows."""
    return [*(row_count(inner) - 1 for inner in levels[1:]), row_count(rows)] if levels else []


def expose_offsets(program: Program) -> LodInterface | None:
    """Have the caller take the inputs apart and put the outputs together, if any has a LoD.

    The offsets become more inputs and outputs, after the others, so that a plan can be the whole
    Program.
    """
    inputs = list(program.inputs().items())
    fetches = [op for op in program.block.ops if op.definition is structure.fetch]
    interface = LodInterface(
        tuple(_expose_input(program, name, value) for name, value in inputs),
        tuple(_expose_output(program, fetch) for fetch in fetches),
    )
    if not any((*interface.inputs, *interface.outputs)):
        return None
    # The new inputs were appended, and must come before their users.
    program.block.ops.sort(key=lambda op: op.definition is not structure.data)
    program.block.sweep()
    return interface


def _expose_input(program: Program, name: str, value: Value) -> int:
    """Return the number of levels that have become inputs."""
    users = [op for op in value.users if value in flatten_operands(op.operands)]
    if not value.meta.lod or not all(map(_takes_apart, users)):
        return 0
    levels = []
    for level in range(len(value.meta.lod)):
        attrs = {"name": f"{name}@lod{level}", "shape": (-1,), "dtype": int64, "lod_level": 0}
        metas = [Meta((sizes.unknown(),), int64)]
        levels.append(program.block.append(structure.data, (), attrs, metas).result)
    assert value.producer is not None
    value.meta = value.meta._replace(lod=())
    value.producer.attrs = value.producer.attrs | {"lod_level": 0}
    for op in users:
        op.result.replace_with(value if op.definition is without_lod else levels[op.attrs["level"]])
    return len(levels)


def _takes_apart(op: Operation) -> bool:
    if op.definition is lod_offsets:
        levels = range(len(op.operands[0].meta.lod))
        return op.attrs["count"] is None and op.attrs["level"] in levels
    return op.definition is without_lod


def _expose_output(program: Program, fetch: Operation) -> int:
    """Return the number of levels that have become outputs."""
    value = fetch.operands[0]
    maker = value.producer
    if maker is None or maker.definition is not with_lod or not value.meta.lod:
        return 0
    rows, levels = maker.operands
    del value.users[fetch]
    fetch.operands, rows.users[fetch] = (rows,), None
    for number, level in enumerate(levels):
        name = f"{fetch.attrs['name']}@lod{number}"
        program.block.append(structure.fetch, (level,), {"name": name}, ())
    return len(levels)
