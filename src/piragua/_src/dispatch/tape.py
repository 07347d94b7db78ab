"""The tape: what each differentiable call leaves behind. `piragua._src.autograd` walks it.

Symbolic tensors are taped exactly as eager ones are, so the same walk differentiates a Program.
"""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from piragua._src.core.meta import Meta
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import Symbolic, Tensor
from piragua._src.ir.program import flatten_operands, map_operands

if TYPE_CHECKING:
    from piragua._src.dispatch.opdef import OpDef

Edge: TypeAlias = "tuple[Node, int]"  # a node, and which of its results
_serials = itertools.count()


@dataclasses.dataclass(frozen=True)
class Rule:
    """Gives the gradients of some operands. The tape keeps only what its parameters name."""

    function: Callable[..., Any]
    operands: tuple[str, ...]
    parameters: tuple[str, ...]


class Node:
    """One step of a computation. A later node has a larger serial."""

    __slots__ = ("edges", "hooks", "result_metas", "serial")
    takes_none = False  # whether `pull` wants None, not zeros, for a result without a gradient

    def __init__(self, edges: Sequence[Edge | None], result_metas: Sequence[Meta]) -> None:
        self.serial = next(_serials)
        self.edges = edges  # where each input's gradient goes
        self.result_metas = result_metas
        self.hooks: dict[int, dict[Any, Callable[[Tensor], Tensor | None]]] | None = None

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Return a gradient for each wanted edge, given one for each result."""
        raise NotImplementedError

    def name(self) -> str:
        """Return a name for this kind of step, as `Tensor.grad_fn` shows it."""
        return f"{type(self).__name__.strip('_')}GradNode"

    @property
    def next_functions(self) -> list[Node]:
        """The steps that this one sends gradients to."""
        return [edge[0] for edge in self.edges if edge]

    def release(self) -> None:
        """Drop what was kept for `pull`."""

    def attach(self, results: Sequence[Tensor]) -> None:
        """Put the results that can have a gradient on the tape."""
        for index, result in enumerate(results):
            if result.meta.dtype.kind in "fc":
                result.stop_gradient = False
                result._edge = (self, index)


class Leaf(Node):
    """A tensor that no taped op made."""

    __slots__ = ("receiver", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__((), (tensor.meta,))
        self.serial = -self.serial  # before every op, however late it is first used
        self.tensor = weakref.ref(tensor)
        # If set, `backward` calls its `receive(tensor, grad)` as soon as the gradient is complete,
        # in place of adding it up, and its `finish()` at the end. Data parallelism sets it.
        self.receiver: Any = None


def edge_of(tensor: Tensor) -> Edge | None:
    """Return where the gradient of `tensor` goes, or None if it has none."""
    if tensor.stop_gradient or tensor.meta.dtype.kind not in "fc":
        return None
    if tensor._edge is None:
        tensor._edge = (Leaf(tensor), 0)
    return tensor._edge


class Saved:
    """A tensor as it was when an op used it. Reading it fails if it has been written to since."""

    __slots__ = ("alias", "counter", "edge", "unpack", "version")

    def __init__(self, tensor: Tensor) -> None:
        self.alias: Any = tensor._alias()
        self.edge = edge_of(tensor)
        self.counter = self.alias._counter()
        self.version, self.unpack = self._writes(), None
        if state.saved_hooks and not isinstance(tensor, Symbolic):
            pack, self.unpack = state.saved_hooks
            with using(saved_hooks=None, grad_enabled=False):
                self.alias = pack(self.alias)

    def _writes(self) -> int:
        return self.counter[0] - self.counter[1]

    def read(self, user: str, edge: Edge | None = None) -> Tensor:
        """Return the tensor, at its own place on the tape or at `edge`."""
        if self._writes() != self.version:
            raise RuntimeError(
                f"the gradient of {user} needs a tensor that has since been changed in place"
            )
        held = self.unpack(self.alias) if self.unpack else self.alias
        if not isinstance(held, Tensor):
            raise TypeError(f"unpack_hook must return a Tensor, not {type(held).__name__}")
        tensor, edge = held._alias(), edge or self.edge
        if edge is not None and tensor.meta.dtype.kind in "fc":
            tensor.stop_gradient, tensor._edge = False, edge
        return tensor


class OpNode(Node):
    """A call of an op that has gradient rules."""

    __slots__ = ("attrs", "kept", "metas", "op", "owners", "packer")

    def __init__(
        self,
        op: OpDef[Any],
        operands: tuple[Any, ...],
        attrs: tuple[Any, ...],
        results: Sequence[Tensor],
        packer: Callable[[Any], Any],
    ) -> None:
        self.op, self.attrs, self.packer = op, attrs, packer
        self.metas = map_operands(lambda tensor: tensor.meta, operands)
        self.owners: list[str] = []  # the operand that each edge belongs to
        edges, needed = [], set[str]()
        for name, operand in zip(op.operand_names, operands, strict=True):
            rule = op.rules.get(name)
            for tensor in flatten_operands((operand,)) if rule else ():
                self.owners.append(name)
                edges.append(edge_of(tensor))
                if rule and edges[-1]:
                    needed.update(rule.parameters)
        super().__init__(edges, [result.meta for result in results])
        # Results are saved before they point at this node, so that there is no cycle.
        named = zip((*op.operand_names, "out"), (*operands, tuple(results)), strict=True)
        self.kept: dict[str, Any] | None = {
            name: map_operands(Saved, (value,))[0] for name, value in named if name in needed
        }
        if any(edges):
            self.attach(results)

    def name(self) -> str:
        """Return a name such as `MultiplyGradNode`."""
        return f"{self.op.label.title().replace('_', '')}GradNode"

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Run each rule that some wanted edge needs, once."""
        found: dict[str, Any] = {}
        for name in itertools.compress(self.owners, wanted):
            if name not in found:
                rule = self.op.rules[name]
                answer = rule.function(*[self._argument(p, grads) for p in rule.parameters])
                answers = answer if len(rule.operands) > 1 else (answer,)
                found.update(zip(rule.operands, answers, strict=True))
        pulled: list[Tensor | None] = []
        for name, group in itertools.groupby(self.owners):
            answer = found.get(name)
            pulled += answer if isinstance(answer, (list, tuple)) else [answer for _ in group]
        return pulled

    def _argument(self, name: str, grads: Sequence[Tensor]) -> Any:
        op = self.op
        if name == "grad":
            return self.packer(grads)
        if name in op.attribute_names:
            return self.attrs[op.attribute_names.index(name)]
        if name == "out_meta":
            return self.packer(self.result_metas)
        if name.endswith("_meta"):
            return self.metas[op.operand_names.index(name.removesuffix("_meta"))]
        if self.kept is None:
            raise RuntimeError(
                f"backward has already gone through {op.label} and freed its values; "
                "pass retain_graph=True the first time"
            )
        if name == "out":
            saved = enumerate(self.kept[name])
            return self.packer([result.read(op.label, (self, index)) for index, result in saved])
        return map_operands(lambda operand: operand.read(op.label), (self.kept[name],))[0]

    def release(self) -> None:
        """Drop the saved tensors. Those of a Program hold no data, and stay."""
        kept = flatten_operands((self.kept or {}).values())
        if kept and not isinstance(kept[0].alias, Symbolic):
            self.kept = None
