"""The tape: what each differentiable call leaves behind. `piragua._src.autograd` walks it.

Symbolic tensors are taped exactly as eager ones are, so the same walk differentiates a Program.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from piragua._src.core.meta import Meta
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch.keepers import Write, enter
from piragua._src.dispatch.primitive import Attrs, Operands, Packer, Primitive
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import Edge as Edge
from piragua._src.dispatch.tensor import Node as Node
from piragua._src.dispatch.tensor import Receiver, Symbolic, Tensor, serials, wrap
from piragua._src.dispatch.traits import Tag
from piragua._src.dispatch.views import note_view
from piragua._src.ir.program import flatten_operands, map_operands


class ProgramNode(Node):
    """A step that stands for many, among which some of its results are made from others."""

    __slots__ = ("feeding",)
    feeding: Mapping[int, Sequence[int]]  # for a result, the results that are made from it

    def repeat(self, grads: Sequence[Tensor | None]) -> tuple[list[Tensor], list[Tensor]]:
        """Do the steps again, one by one, for a walk with `grads`. Return results and inputs."""
        raise NotImplementedError


class AccumulatingNode(Node):
    """A step that can add its gradients to those that its inputs have had so far, in one pass."""

    __slots__ = ()

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Return the gradients alone."""
        return self.pull_onto(grads, wanted, [None] * len(wanted))

    def pull_onto(
        self, grads: Sequence[Tensor], wanted: Sequence[bool], totals: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """Return a gradient for each wanted edge, added to that edge's total if it has one."""
        raise NotImplementedError


class Leaf(Node):
    """A tensor that no taped op made."""

    __slots__ = ("receiver", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__((), (tensor.meta,))
        self.serial = -self.serial  # before every op, however late it is first used
        self.tensor = weakref.ref(tensor)
        self.receiver: Receiver | None = None


def edge_of(tensor: Tensor) -> Edge | None:
    """Return where the gradient of `tensor` goes, or None if it has none."""
    if tensor.stop_gradient or tensor.meta.dtype.kind not in "fc":
        return None
    if tensor._edge is None:
        edge = (Leaf(tensor), 0)
        tensor._edge = tensor._edge or edge  # another thread may have been quicker
    return tensor._edge


class Saved:
    """A tensor as it was when an op used it. It takes a copy if that is about to be written to.

    It follows an update, such as an optimizer's step, unless it `outlasts_updates`.
    """

    __slots__ = (
        "__weakref__",
        "alias",
        "counter",
        "edge",
        "handle",
        "outlasts_updates",
        "unpack",
        "version",
    )

    def __init__(self, tensor: Tensor, outlasts_updates: bool = False) -> None:
        self.alias: Any = tensor._alias()
        self.edge, self.unpack, self.outlasts_updates = edge_of(tensor), None, outlasts_updates
        if isinstance(tensor, Symbolic):
            return
        self.counter = counter = self.alias._counter()
        enter(self, counter, outlasts_updates)
        if state.saved_hooks:
            pack, self.unpack = state.saved_hooks
            # Held weakly, since a hook's purpose is often to free it.
            self.handle, self.version = weakref.ref(self.alias), counter[0] - counter[1]
            with using(saved_hooks=None, grad_enabled=False):
                self.alias = pack(self.alias)

    def rescue(self, write: Write) -> bool:
        """Take a copy, and tell whether it still holds the memory that is written to."""
        held = self.handle() if self.unpack else self.alias
        if write.is_update and not self.outlasts_updates:
            return _is_at_risk(held, write) or self._packs(write)
        if held is not None and _is_at_risk(held, write):
            self._move(held, write)
        if self._packs(write):  # those tensors may be the user's own, so they are not moved
            self.alias = tree_map(
                lambda x: self._move(x._alias(), write) if _is_at_risk(x, write) else x, self.alias
            )
        return False

    def _packs(self, write: Write) -> bool:
        """Tell whether a hook's result has a view of the memory that is written to."""
        return bool(self.unpack) and any(_is_at_risk(x, write) for x in leaves(self.alias))

    def _move(self, tensor: Tensor, write: Write) -> Tensor:
        tensor._array, tensor._version = write.copy_for(self, tensor._array)
        tensor._is_strided = False
        return tensor

    def read(self, user: str, edge: Edge | None = None) -> Tensor:
        """Return the tensor, at its own place on the tape or at `edge`."""
        if not self.unpack:
            return _placed(self.alias._alias(), edge or self.edge)
        held, counter = self.unpack(self.alias), self.counter
        if not isinstance(held, Tensor):
            raise TypeError(f"unpack_hook must return a Tensor, not {type(held).__name__}")
        if held._version is counter and counter[0] - counter[1] != self.version:
            raise RuntimeError(
                f"the gradient of {user} needs a tensor that has since been changed in place, "
                "and a hook for saved tensors has not kept its old value"
            )
        return _placed(held._alias(), edge or self.edge)


def _is_at_risk(held: object, write: Write) -> bool:
    return isinstance(held, Tensor) and held._version is write.counter


class OpCall:
    """What the Metas and attributes of a call decide about its place on the tape."""

    def __init__(self, op: Primitive, metas: Operands, attrs: Attrs, packer: Packer) -> None:
        self.op, self.metas, self.attrs, self.packer = op, metas, attrs, packer
        self.flat_metas = flatten_operands(metas)
        numbers = itertools.count()
        # Where each operand is among all of them, with lists spread out.
        self.places = dict(
            zip(op.operand_names, map_operands(lambda _: next(numbers), metas), strict=True)
        )
        ruled = [(name, x) for name, x in self.places.items() if name in op.rules]
        owned = [(name, n) for name, x in ruled for n in flatten_operands((x,))]
        self.owners = [name for name, _ in owned]  # the operand that each edge belongs to
        self.sources = [n if self.flat_metas[n].dtype.kind in "fc" else -1 for _, n in owned]
        # Whether its result may be a view of its only operand, with a gradient.
        self.is_view = op.is_view and self.sources == [0] and len(self.flat_metas) == 1
        self.needs: dict[int, tuple[list[int], bool]] = {}

    def need(self, mask: int) -> tuple[list[int], bool]:
        """Return the operands that some edges' rules need, and whether they need the results."""
        owners = (name for n, name in enumerate(reversed(self.owners)) if mask >> n & 1)
        names = {parameter for name in set(owners) for parameter in self.op.rules[name].parameters}
        places = flatten_operands(x for name, x in self.places.items() if name in names)
        return self.needs.setdefault(mask, (places, "out" in names))


class OpNode(Node):
    """A call of an op that has gradient rules. Every taped op pays for what its making takes."""

    __slots__ = ("__weakref__", "call", "kept")

    def __init__(
        self,
        call: OpCall,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        metas: Sequence[Meta],
    ) -> None:
        edges: list[Edge | None] = []
        self.call, self.edges, self.result_metas, self.hooks = call, edges, metas, None
        self.serial, mask = next(serials), 0
        for number in call.sources:
            tensor = operands[number]
            is_cut = number < 0 or tensor.stop_gradient
            edges.append(None if is_cut else tensor._edge or edge_of(tensor))
            mask = 2 * mask + (not is_cut)
        places, needs_results = call.needs.get(mask) or call.need(mask)
        # Results are saved before they point at this node, so that there is no cycle.
        kept: dict[int, Any] = {}
        self.kept: dict[int, Any] | None = kept
        for number in places:
            kept[number] = _saved(self, operands[number])
        for number, result in enumerate(results):
            if needs_results:
                kept[~number] = _saved(self, result)
            if mask and result.meta.dtype.kind in "fc":
                result.stop_gradient, result._edge = False, (self, number)
        if call.is_view and (edge := edges[0]) and type(edge[0]) is not Leaf:
            source, view = operands[0], results[0]
            is_shared = view._version is not None and view._version is source._version
            if is_shared and view.meta.dtype is source.meta.dtype:
                note_view(call.op, call.attrs, source, view)

    @property
    def takes_none(self) -> bool:  # type: ignore[override]
        """Whether its rules spare themselves the work for a result without a gradient."""
        return Tag.SKIPS_UNUSED in self.call.op.tags

    def name(self) -> str:
        """Return a name such as `MultiplyGradNode`."""
        return f"{self.call.op.label.title().replace('_', '')}GradNode"

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Run each rule that some wanted edge needs, once."""
        owners, rules = self.call.owners, self.call.op.rules
        found: dict[str, Any] = {}
        for name in itertools.compress(owners, wanted):
            if name not in found:
                rule = rules[name]
                answer = rule.function(*[self._argument(p, grads) for p in rule.parameters])
                answers = answer if len(rule.operands) > 1 else (answer,)
                found.update(zip(rule.operands, answers, strict=True))
        if self.call.op.is_plain:
            return [*map(found.get, owners)]
        pulled: list[Tensor | None] = []
        for name, group in itertools.groupby(owners):
            answer = found.get(name)
            pulled += answer if isinstance(answer, (list, tuple)) else [answer for _ in group]
        return pulled

    def _argument(self, name: str, grads: Sequence[Tensor]) -> Any:
        call, op = self.call, self.call.op
        if name == "grad":
            return call.packer(grads)
        if name in call.places:
            place = call.places[name]
            return (
                self._read(place) if type(place) is int else map_operands(self._read, (place,))[0]
            )
        if name == "out":
            return call.packer([self._read(~number) for number in range(len(self.result_metas))])
        if name in op.attribute_names:
            return call.attrs[op.attribute_names.index(name)]
        if name == "out_meta":
            return call.packer(self.result_metas)
        return call.metas[op.operand_names.index(name.removesuffix("_meta"))]

    def _read(self, number: int) -> Tensor:
        """Return an operand or, for `~number`, a result."""
        label, own = self.call.op.label, (self, ~number) if number < 0 else None
        if self.kept is None:
            raise freed_error(label)
        if isinstance(saved := self.kept[number], Saved):
            return saved.read(label, own)
        array, meta, counter, edge = saved
        tensor = wrap(array, meta)
        tensor._version = counter
        return _placed(tensor, own or edge)

    def rescue(self, write: Write) -> bool:
        """Take copies, and tell whether it still holds the memory that is written to."""
        kept = self.kept
        if kept is None or write.is_update:
            return kept is not None
        for number, saved in kept.items():
            if type(saved) is tuple and saved[2] is write.counter:
                array, counter = write.copy_for(self, saved[0])
                kept[number] = array, saved[1], counter, saved[3]
        return False

    def release(self) -> None:
        """Drop the saved tensors. Those of a Program hold no data, and stay."""
        first = next(iter(self.kept.values())) if self.kept else None
        if first and not isinstance(getattr(first, "alias", None), Symbolic):
            self.kept = None


def freed_error(label: str) -> RuntimeError:
    """Return the error for a second walk through a step that has dropped what it kept."""
    return RuntimeError(
        f"backward has already gone through {label} and freed its values; "
        "pass retain_graph=True the first time"
    )


def _saved(node: OpNode, tensor: Tensor) -> Any:
    """Return a `Saved` or, in the usual case, the same facts as a tuple, which is much faster."""
    if state.saved_hooks or state.tracer is not None:
        return Saved(tensor)
    counter = tensor._version or tensor._counter()
    edge = None if tensor.stop_gradient else tensor._edge or edge_of(tensor)
    enter(node, counter)
    return tensor._array, tensor.meta, counter, edge


def _placed(tensor: Tensor, edge: Edge | None) -> Tensor:
    if edge is not None and tensor.meta.dtype.kind in "fc":
        tensor.stop_gradient, tensor._edge = False, edge
    return tensor
