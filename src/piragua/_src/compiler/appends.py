"""Finds the results of a Program that only add to one of its inputs, as a decoder's step does.

A plan leaves that first part out. It gets an output that begins with it; see `core/appending.py`.
"""

from __future__ import annotations

from piragua._src.compiler.segments import SegmentBody
from piragua._src.core import sizes
from piragua._src.ir.program import Program
from piragua._src.ops.slicing import concat
from piragua._src.runtime.segment import Segment


def append_in_place(program: Program, segment: Segment, body: SegmentBody) -> None:
    """Tell a segment of an outlined Program which of its outputs grow from its inputs."""
    given, returned = set(program.inputs().values()), {value for _, value in program.outputs()}
    lengths = sizes.symbols_in(tuple(value.meta.shape for value in body.inputs))
    unread = set()
    for number, value in enumerate(body.outputs):
        op = value.producer
        if op is None or op.definition is not concat or value not in returned:
            continue
        start, *added = op.operands[0]
        varies = start in given and isinstance(start.meta.shape[op.attrs["axis"]], sizes.Dim)
        if varies and not start.meta.lod and sizes.symbols_in(value.meta.shape) <= lengths:
            body.appended.append(number)
            if start.readers() == [op] and start not in added:
                unread.add(body.inputs.index(start))
    segment.appended, segment.unread = tuple(body.appended), frozenset(unread)
