"""The list of passes that every Program goes through, in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from piragua._src.compiler import (
    affine,
    algebra,
    attention,
    constants,
    counted,
    division,
    fusion,
    loops,
    offsets,
    precision,
)
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.decomposing import (
    decomposing,
    decomposing_unclaimed,
    normalize_before_transpose,
)
from piragua._src.compiler.merging import merge_duplicates
from piragua._src.compiler.options import Options
from piragua._src.compiler.rewriting import rewrite
from piragua._src.core.debugging import checks_compiler
from piragua._src.dispatch import devices, structure
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.ir.verifier import verify
from piragua._src.ops.nn.blocked_attention import blocked_attention
from piragua._src.ops.nn.linear import linear_op
from piragua._src.ops.quantized import dequantize_linear, fake_quantize
from piragua._src.runtime.interpreter import copy_program


class Pass(NamedTuple):
    """A rewrite of a whole Program, in place. The command line knows it by its name."""

    name: str
    run: Callable[[Program, Backend, Options], None]
    is_wanted: Callable[[Backend, Options], bool] = lambda backend, options: True


def run_passes(
    program: Program,
    backend: Backend,
    options: Options,
    after: Callable[[str], None] = lambda name: None,
) -> None:
    """Rewrite `program` in place. `after` is told the name of each pass that has run."""
    for each in PASSES:
        if each.is_wanted(backend, options):
            run_pass(each, program, backend, options)
            after(each.name)


def run_pass(each: Pass, program: Program, backend: Backend, options: Options) -> None:
    """Run one pass. Constants are folded on the host, whatever the back end."""
    with using(tracer=None, grad_enabled=False, amp=None), devices.using(None):
        each.run(program, backend, options)
    if checks_compiler():
        try:
            verify(program)
        except ValueError as error:
            raise AssertionError(f"after the pass {each.name}, {error}") from error


def _separate_offsets(program: Program, backend: Backend, options: Options) -> None:
    """Offsets become tensors, and ops on sequences get those and plain rows."""
    if options.trusts_lod or not any(value.meta.lod for value in program.inputs().values()):
        offsets.separate_offsets(program)


def _freeze(program: Program, backend: Backend, options: Options) -> None:
    """Parameters that the Program does not write to become constants."""
    writes = (op for op in program.block.walk() if op.definition is structure.set_parameter)
    written = {op.attrs["parameter_name"] for op in writes}

    @pattern(structure.parameter)
    def freeze_parameter(op: Operation, build: Builder) -> Value | None:
        name = op.attrs["parameter_name"]
        if name in written or program.parameters[name].meta.lod:
            return None
        return build(structure.constant, constants.frozen(program.parameters.pop(name)))

    rewrite(program, [freeze_parameter])
    merge_duplicates(program.block)  # or each would be folded into a constant of its own
    program.block.sweep()


def _use_int8(program: Program, backend: Backend, options: Options) -> None:
    """Quantized matmuls and convolutions read integers. Later passes would dequantize them."""
    preparing = [
        constants.fold_all_but(dequantize_linear),
        algebra.drop_copy,
        decomposing(fake_quantize, linear_op),
    ]
    rewrite(program, [*preparing, precision.multiply_integers])
    rewrite(program, [precision.scale_once, precision.skip_rounding])


def _block_attention(program: Program, backend: Backend, options: Options) -> None:
    """Attention, whole or spelled out, becomes the op that stores no scores."""
    attention.block_attention(program)


def _decompose(program: Program, backend: Backend, options: Options) -> None:
    """Composite ops that the back end has no rule for are taken apart, so that they fuse."""
    rewrite(program, [normalize_before_transpose, decomposing_unclaimed(backend)])
    if not options.freeze_parameters:
        # A gradient has traced them again. After folding, each would have constants of its own.
        rewrite(program, [algebra.drop_copy])
        merge_duplicates(program.block)


def _fold(program: Program, backend: Backend, options: Options) -> None:
    """Constants are computed now, and algebra removes work."""
    rewrite(program, _FOLDING)


def _use_multiply_add(program: Program, backend: Backend, options: Options) -> None:
    """A constant factor and a constant term become one instruction."""
    rewrite(program, [affine.fuse_multiply_add])


def _use_bfloat16(program: Program, backend: Backend, options: Options) -> None:
    """Matmuls and convolutions with constant weights read bfloat16."""
    rewrite(program, [precision.round_to_bfloat16])


def _merge(program: Program, backend: Backend, options: Options) -> None:
    """What is computed twice is computed once, and what is not used goes."""
    merge_duplicates(program.block)
    program.block.sweep()
    used = {op.attrs.get("parameter_name") for op in program.block.walk()}
    program.parameters = {name: x for name, x in program.parameters.items() if name in used}


def _densify(program: Program, backend: Backend, options: Options) -> None:
    """The tensor arrays that a counting loop fills become tensors."""
    while counted.densify_logs(program.block):
        program.block.sweep()
        copy = copy_program(program)  # which infers the Metas anew
        program.block, program.parameters = copy.block, copy.parameters
        _fold(program, backend, options)
        _merge(program, backend, options)


def _simplify_loops(program: Program, backend: Backend, options: Options) -> None:
    """Loops carry only what changes and is needed, and what does not change is computed once."""
    if loops.simplify(program.block):
        _merge(program, backend, options)


def _legalize(program: Program, backend: Backend, options: Options) -> None:
    """The back end brings ops into the forms that it has kernels for."""
    if patterns := backend.legalizing(program):
        rewrite(program, [*patterns, decomposing_unclaimed(backend), *_FOLDING])


def _fuse(program: Program, backend: Backend, options: Options) -> None:
    """Operations that will share a kernel move into a `piragua.fusion`."""
    program.block.sweep()
    fusion.fuse(program, backend.rules.describing(backend.target))


def _is_frozen(backend: Backend, options: Options) -> bool:
    return options.freeze_parameters


def _has_attention(backend: Backend, options: Options) -> bool:
    return backend.rules.has_rule_for(blocked_attention)


def _allows(name: str) -> Callable[[Backend, Options], bool]:
    return lambda backend, options: name in options.precisions and name in backend.precisions


_FOLDING: list[Pattern] = [
    *constants.PATTERNS,
    *algebra.PATTERNS,
    *affine.PATTERNS,
    division.check_divisor,
]

PASSES = [
    Pass("offsets", _separate_offsets),
    Pass("freeze", _freeze, _is_frozen),
    Pass("int8", _use_int8, _allows("int8")),
    Pass("attention", _block_attention, _has_attention),
    Pass("decompose", _decompose),
    Pass("fold", _fold),
    Pass("multiply-add", _use_multiply_add, _is_frozen),
    Pass("bfloat16", _use_bfloat16, _allows("bfloat16")),
    Pass("merge", _merge),
    Pass("densify", _densify),
    Pass("loops", _simplify_loops),
    Pass("legalize", _legalize),
]
# The last pass depends on how the inputs lie in memory, so `lowering.lower` runs it for each plan.
FUSE = Pass("fuse", _fuse)
