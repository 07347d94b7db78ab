"""A Program as one HTML page. This describes its operations, and `page/` draws them."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Collection, Mapping
from importlib import resources
from string import Template
from typing import Any

from piragua._src.cli import costs, models, output
from piragua._src.compiler import offsets, passes, segments
from piragua._src.compiler.fusion.operation import is_elementwise
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import structure
from piragua._src.ir.printer import _Printer
from piragua._src.ir.program import Block, Operation, Program, Value, flatten_operands
from piragua._src.ops.basic import detach, full, reshape
from piragua._src.ops.elementwise import Elementwise
from piragua._src.runtime.interpreter import copy_program
from piragua._src.runtime.segment import Variant

_DATA = (structure.parameter, structure.constant)
_ENDS = (structure.data, structure.fetch, structure.yield_)


def computes(op: Operation) -> bool:
    """Tell whether an operation is more than data, or an end of its block."""
    return op.definition not in (*_DATA, *_ENDS, full)


def page(
    title: str, facts: Mapping[str, Any], program: Program, precisions: Collection[str]
) -> str:
    """Return the page, which shows `program` as it was loaded and as it is compiled."""
    views = {
        "Compiled": _compiled(program, precisions),
        "As loaded": {"ops": _NumberedGraph(program).ops, "kernels": None},
    }
    data = _printable(
        {"title": title, "facts": {name: str(x) for name, x in facts.items()}, "views": views}
    )
    folder = resources.files(__package__) / "page"
    layout, licence, script, style, frame = (
        (folder / name).read_text("utf-8")
        for name in ("dagre.min.js", "dagre.LICENSE", "graph.js", "graph.css", "graph.html")
    )
    script = f"/* dagre\n\n{licence}*/\n{layout}\n{script}"
    return Template(frame).substitute(
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        style=style,
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _printable(tree: Any) -> Any:
    return tree_map(lambda leaf: output.printable(leaf) if isinstance(leaf, str) else leaf, tree)


def _compiled(program: Program, precisions: Collection[str]) -> dict[str, Any]:
    """Return the simplified operations, and which of them share a kernel."""
    program, backend = copy_program(program), models.host_backend()
    passes.run_passes(program, backend, models.predictor_options(precisions))
    offsets.expose_offsets(program)
    description = _NumberedGraph(program)
    for op, number in description.numbers.items():
        op.location = str(number)  # a plan is made from copies, which keep their locations
    kernels: dict[int, dict[str, list[Any]]] = {}
    for body in segments.outline(program, backend, None).values():
        try:
            lowered, schedule, *_ = body.lower(Variant())
        except segments.UNPLANNED:
            continue
        for op in lowered.block.walk():
            if op.location.isdigit():
                description.ops[int(op.location)]["native"] = True
        firsts: dict[str, Operation] = {}
        for launch in schedule.launches:
            ops = getattr(launch, "ops", ())
            # A rematerialised op is drawn in the first kernel that has a copy of it.
            ops = [x for x in ops if firsts.setdefault(x.location, x) is x or not is_elementwise(x)]
            members = {int(op.location) for op in ops if op.location.isdigit() and not op.blocks}
            earlier = list({id(kernels[n]): kernels[n] for n in members if n in kernels}.values())
            kernel: dict[str, list[Any]] = {
                "ops": sorted(members.union(*(each["ops"] for each in earlier))),
                "launches": [*(name for each in earlier for name in each["launches"]), launch.name],
            }
            kernels |= dict.fromkeys(kernel["ops"], kernel)
    return {"ops": description.ops, "kernels": list({id(x): x for x in kernels.values()}.values())}


def _type(meta: Meta) -> str:
    if meta.layout is Layout.ARRAY:
        return f"array of {meta.dtype.short}"
    shape = "×".join(str(n) if isinstance(n, int) else "?" for n in meta.shape)
    dtype = meta.dtype.label if meta.dtype.kind == "b" else meta.dtype.short
    return f"[{shape}] {dtype}" if meta.rank == 1 else f"{shape} {dtype}".strip()


class _NumberedGraph:
    """The operations of a Program, numbered. Weights and constants are told where they are used."""

    def __init__(self, program: Program) -> None:
        self.ops: list[dict[str, Any]] = []
        self.numbers: dict[Operation, int] = {}
        self._sources: dict[Value, list[int]] = {}
        self._held: dict[Value, Operation] = {}  # the weight or constant that a value is
        self._printer = _Printer(longest_literal=8)
        self._block(program.block, None)

    def _block(self, block: Block, place: list[int] | None) -> None:
        """`place` is the number of the operation that holds the block, and the block's own."""
        for op in block.ops:
            self._printer.names.update(zip(op.results, self._printer.result_names, strict=False))
            if op.definition in _DATA or (op.definition is full and not op.symbols):
                self._held[op.result] = op
                continue
            if op.definition in (reshape, detach) and op.operands[0] in self._held:
                self._held[op.result] = self._held[op.operands[0]]
                continue
            number = self.numbers[op] = len(self.ops)
            self.ops.append(self._operation(op) | {"place": place})
            for index, inner in enumerate(op.blocks):
                self._printer.names.update(zip(inner.args, self._printer.arg_names, strict=False))
                self._sources |= {arg: [number] for arg in inner.args}
                self._block(inner, [number, index])
            ends = [self.numbers[inner.ops[-1]] for inner in op.blocks]
            self._sources |= dict.fromkeys(op.results, ends or [number])

    def _operation(self, op: Operation) -> dict[str, Any]:
        flops = costs.flops(op)
        family = "elementwise" if isinstance(op.definition, Elementwise) else "other"
        return {
            "name": op.definition.label,
            "family": "product" if costs.counts_flops(op) else family,
            "title": op.attrs["name"] if op.definition in _ENDS[:2] else None,
            "location": op.location,
            "blocks": len(op.blocks),
            "flops": output.amount(flops, "FLOP") if isinstance(flops, int) and flops else None,
            "attrs": {key: self._printer.attribute(item) for key, item in op.attrs.items()},
            "inputs": list(map(self._input, flatten_operands(op.operands))),
            "outputs": [
                {"name": self._printer.names[x], "type": _type(x.meta)} for x in op.results
            ],
        }

    def _input(self, value: Value) -> dict[str, Any]:
        name, maker, brief = self._printer.names[value], self._held.get(value), _type(value.meta)
        if maker is not None and maker.definition is structure.parameter:
            name = maker.attrs["parameter_name"]
        elif maker is not None:
            name, held = "constant", maker.attrs["value"]
            if maker.definition is full or value.meta.numel == 1:
                number = held if maker.definition is full else held.array.item()
                brief = f"{number:.4g}" if isinstance(number, float) else str(number)
                name = f"constant {brief}"
        sources = self._sources.get(value, [])
        return {"name": name, "type": _type(value.meta), "brief": brief, "from": sources}
