"""The tables of what each back end's generated code can do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable

from piragua._src.codegen.emitter import STORED
from piragua._src.codegen.target import Target
from piragua._src.compiler.constants import is_ours
from piragua._src.compiler.fusion.groups import Describe, KernelTraits, Role
from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.fusion.operation import Order
from piragua._src.compiler.lowering.context import (
    Condition,
    Lower,
    LoweringRule,
    LowerTuned,
    TraitsOf,
)
from piragua._src.core.meta import Layout
from piragua._src.core.sizes import Shape
from piragua._src.ir.program import VARIES, Operation, Value, flatten_operands
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction

_FAMILIES = Elementwise, Reduction
_UNSUPPORTED = KernelTraits(Role.OPAQUE)


def _always(op: Operation) -> bool:
    return True


def tuned_traits(op: Operation, order: Order | None = None) -> KernelTraits:
    """Return the traits of a kernel that ends in an epilogue, by default in C order."""
    return KernelTraits(Role.TUNED, order or c_order(op.result))


class LoweringRules:
    """The rules of one back end, for each op or family of ops. The latest that applies is used."""

    def __init__(self, base: LoweringRules | None = None) -> None:
        self._base = base  # it has the rules of this table too
        self._rules: dict[Hashable, list[LoweringRule]] = {}

    # Declaring rules.

    def rule(
        self,
        *ops: Hashable,
        when: Condition = _always,
        computes: bool = True,
        order: Callable[[Operation], Order] | None = None,
        takes_empty: bool = False,
        lengths: Callable[[Operation], Shape] | None = None,
        counts: bool = False,
    ) -> Callable[[Lower], Lower]:
        """Declare how some ops are lowered from memory to memory. `order` is their result's.

        `LoweringRule` says what the other options mean.
        """
        role = Role.OPAQUE if computes else Role.MOVEMENT

        def traits(op: Operation, target: Target) -> KernelTraits:
            return KernelTraits(role, order(op) if order else None)

        def declare(lower: Lower) -> Lower:
            options = takes_empty, lengths, counts
            self._add(ops, LoweringRule(when, traits, computes, lower, None, *options))
            return lower

        return declare

    def tuned(
        self,
        *ops: Hashable,
        when: Condition = _always,
        traits: TraitsOf = lambda op, target: tuned_traits(op),
    ) -> Callable[[LowerTuned], LowerTuned]:
        """Declare the kernel of some ops, which ends in an epilogue."""
        if any(isinstance(op, _FAMILIES) for op in ops):
            raise TypeError("the kernel of an elementwise op or a reduction must be a plain rule")

        def declare(lower: LowerTuned) -> LowerTuned:
            self._add(ops, LoweringRule(when, traits, lower_tuned=lower))
            return lower

        return declare

    def fusible(self, *ops: Hashable, when: Condition, cost: Callable[[Operation], int]) -> None:
        """Declare that some ops become parts of fused expressions."""

        def traits(op: Operation, target: Target) -> KernelTraits:
            return KernelTraits(Role.FUSIBLE, cost=cost(op), walks_down_columns=not target.is_gpu)

        self._add(ops, LoweringRule(when, traits))

    def on_arrays(self, *ops: Hashable, when: Condition) -> None:
        """Declare that some ops on tensor arrays become ops on tensors before they are lowered."""
        self._add(
            ops, LoweringRule(when, lambda op, target: _UNSUPPORTED, False, takes_arrays=True)
        )

    def _add(self, ops: Collection[Hashable], rule: LoweringRule) -> None:
        for op in ops:
            self._rules.setdefault(op, []).insert(0, rule)

    # Looking them up.

    def _candidates(self, op: Operation) -> list[LoweringRule]:
        """Return the op's own rules, and then its family's."""
        definition = op.definition
        own = self._rules.get(definition, [])
        if isinstance(definition, _FAMILIES):
            family = Elementwise if isinstance(definition, Elementwise) else Reduction
            own = own + self._rules.get(family, [])
        return own + self._base._candidates(op) if self._base else own

    def find(self, op: Operation) -> LoweringRule | None:
        """Return the rule for an operation."""
        for rule in self._candidates(op):
            if rule.applies(op):
                return rule
        return None

    def claims(self, op: Operation) -> bool:
        """Tell whether there is a rule for this kind of op."""
        return bool(self._candidates(op))

    def has_rule_for(self, definition: Hashable) -> bool:
        """Tell whether this very table has a rule for an op."""
        return definition in self._rules

    def supports(self, op: Operation) -> bool:
        """Tell whether generated code can do an operation."""
        return self._supporting(op) is not None

    def computes(self, op: Operation) -> bool:
        """Tell whether a supported operation is worth a plan, or only moves data."""
        found = self.find(op)
        return found is not None and found.computes

    def describing(self, target: Target) -> Describe:
        """Return what tells the fusion pass of the kernels for `target`."""
        return functools.partial(self._describe, target)

    def _describe(self, target: Target, op: Operation) -> KernelTraits:
        found = self._supporting(op)
        return _UNSUPPORTED if found is None else found.traits(op, target)

    def _supporting(self, op: Operation) -> LoweringRule | None:
        made = list(op.results)
        for block in op.blocks:
            made += block.args
        operands = flatten_operands(op.operands)
        if not all(map(self._is_plain, (*operands, *made))):
            return None
        # A loop's variable may start empty.
        if any(0 in x.meta.shape for x in (made if op.blocks else (*operands, *made))):
            return None
        found = self.find(op)
        if found is None or not is_ours(op):
            return None
        if any(x.meta.layout is Layout.ARRAY for x in (*operands, *made)):
            return found if op.blocks or found.takes_arrays else None
        decides_length = any(value.symbols and value.own_lengths() for value in made)
        return (
            None if decides_length and not (op.blocks or found.lengths or found.counts) else found
        )

    def _is_plain(self, value: Value) -> bool:
        meta = value.meta
        is_ragged = meta.layout is Layout.ARRAY and VARIES in meta.shape
        return not (is_ragged or meta.lod) and meta.dtype in STORED


COMMON = LoweringRules()  # the rules that launch only what every back end has
CPU = LoweringRules(COMMON)
