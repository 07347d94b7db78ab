"""The rewrites that a Program goes through before kernels are chosen."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Any

from piragua._src.compiler import algebra, constants, counted, precision
from piragua._src.core import gpu
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Symbolic, structure
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer
from piragua._src.ir.program import Block, Operation, Program, Value, map_operands
from piragua._src.ir.rewriter import Builder, Pattern, apply_patterns, pattern
from piragua._src.kernels.constants import Constant
from piragua._src.ops.basic import full
from piragua._src.ops.quantized import dequantize_linear, fake_quantize
from piragua._src.runtime.interpreter import copy_program


def simplify(
    program: Program,
    freeze_parameters: bool,
    precisions: Collection[str] = (),
    after: Callable[[str], None] = lambda name: None,
) -> Program:
    """Return what `program`, which is used up, comes to. `after` is told of each pass."""
    if freeze_parameters:
        rewrite(program, [_freezing(program)])
        _merge_duplicates(program.block)  # or each would be folded into a constant of its own
        after("freeze")
    if "int8" in precisions:  # before the weights are dequantized for good
        early = [
            constants.fold_all_but(dequantize_linear),
            algebra.drop_copy,
            algebra.decomposing(fake_quantize),
        ]
        rewrite(program, [*early, precision.multiply_integers])
        rewrite(program, [precision.scale_once, precision.skip_rounding])
        after("int8")
    rewrite(program, [*constants.PATTERNS, *algebra.PATTERNS])
    after("fold")
    if freeze_parameters:
        rewrite(program, [algebra.fuse_multiply_add])
        after("multiply-add")
    if "bfloat16" in precisions:
        rewrite(program, [precision.round_to_bfloat16])
        after("bfloat16")
    _merge_duplicates(program.block)
    program.block.sweep()
    after("merge")
    used = {op.attrs.get("parameter_name") for op in program.block.walk()}
    program.parameters = {name: x for name, x in program.parameters.items() if name in used}
    if counted.densify_logs(program.block):
        program.block.sweep()
        return simplify(copy_program(program), freeze_parameters=False)
    return program


def rewrite(program: Program, patterns: list[Pattern]) -> None:
    """Apply patterns to every operation but those that a user's kernel computes."""
    tracer = Tracer(program)

    def builder_at(op: Operation) -> Builder:
        def build(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            assert op.block is not None
            tracer.block, tracer.location = op.block, op.location
            args = tree_map(lambda x: symbolic(x) if isinstance(x, Value) else x, args)
            with using(tracer=tracer, grad_enabled=False):
                result = function(*args, **kwargs)
            return tree_map(lambda x: x._value if isinstance(x, Symbolic) else x, result)

        return build

    with using(tuned=False):  # a constant is folded once, which is not worth a kernel
        apply_patterns(program, patterns, builder_at, constants.is_ours)


def _freezing(program: Program) -> Pattern:
    written = {
        op.attrs["parameter_name"]
        for op in program.block.walk()
        if op.definition is structure.set_parameter
    }

    @pattern(structure.parameter)
    def freeze_parameter(op: Operation, build: Builder) -> Value | None:
        name = op.attrs["parameter_name"]
        if name in written or program.parameters[name].meta.lod:
            return None
        return build(structure.constant, Constant(gpu.to_host(program.parameters.pop(name)._array)))

    return freeze_parameter


def _merge_duplicates(block: Block) -> None:
    """Compute once what a block computes twice. Fills stay, since they cost nothing when fused."""
    seen: dict[Hashable, Operation] = {}

    def attributes(op: Operation) -> Hashable:
        values = tuple(op.attrs.values())
        return op.definition, values, repr(values)  # as keys, 0.0 and -0.0 are equal

    def identity(value: Value) -> Hashable:
        op = value.producer
        return attributes(op) if op is not None and op.definition is full else value

    for op in block.ops:
        for inner in op.blocks:
            _merge_duplicates(inner)
        if op.results and op.operands and not op.blocks and not op.has_effects():
            first = seen.setdefault((attributes(op), map_operands(identity, op.operands)), op)
            if first is not op and not any(result.symbols for result in op.results):
                for old, new in zip(op.results, first.results, strict=True):
                    old.replace_with(new)
