"""The table of what generated code can do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from piragua._src.codegen.cuda import Cuda
from piragua._src.codegen.llvm import LLVM
from piragua._src.compiler.constants import is_ours
from piragua._src.compiler.lowering.fusion import Fusion
from piragua._src.core.meta import Layout
from piragua._src.ir.program import Operation, Value, flatten_operands
from piragua._src.kernels.views import View
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction

Lower = Callable[[Fusion, Operation], View | None]


class LoweringRule(NamedTuple):
    """How an op is lowered."""

    lower: Lower  # returns the result, unless it leaves that to the Fusion
    applies: Callable[[Operation], Any]
    computes: bool


_RULES: dict[Any, LoweringRule] = {}
_GPU_RULES: dict[Any, LoweringRule] = {}


def rule(
    *keys: Any,
    when: Callable[[Operation], Any] = lambda op: True,
    computes: bool = True,
    on_gpu: bool = False,
) -> Callable[[Lower], Lower]:
    """Declare the rule for some ops, or for a family's class."""

    def declare(lower: Lower) -> Lower:
        (_GPU_RULES if on_gpu else _RULES).update(
            dict.fromkeys(keys, LoweringRule(lower, when, computes))
        )
        return lower

    return declare


def share_with_gpu(*keys: Any) -> None:
    """Declare that some rules launch only what a GPU has too."""
    _GPU_RULES.update({key: _RULES[key] for key in keys})


def rule_of(op: Operation, on_gpu: bool = False) -> LoweringRule | None:
    """Return the op's own rule, or else its family's."""
    family = next((x for x in (Elementwise, Reduction) if isinstance(op.definition, x)), None)
    rules = _GPU_RULES if on_gpu else _RULES
    return rules.get(op.definition) or rules.get(family)


def _is_plain(value: Value, on_gpu: bool) -> bool:
    shape, dtype, layout, lod = value.meta
    stored = Cuda.stored if on_gpu else LLVM.stored
    return layout is Layout.DENSE and not lod and 0 not in shape and dtype in stored


def supports(op: Operation, on_gpu: bool = False) -> bool:
    """Tell whether generated code can do an operation. It cannot if the data decide a length."""
    found = rule_of(op, on_gpu)
    made = [*op.results, *(arg for block in op.blocks for arg in block.args)]
    if found is None or not is_ours(op) or any(s.is_length for x in made for s in x.symbols):
        return False
    values = (*flatten_operands(op.operands), *made)
    return all(_is_plain(x, on_gpu) for x in values) and bool(found.applies(op))


def computes(op: Operation, on_gpu: bool = False) -> bool:
    """Tell whether a supported operation is worth a plan, or only moves data."""
    found = rule_of(op, on_gpu)
    return found is not None and found.computes
