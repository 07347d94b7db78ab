"""Functions whose gradient the user writes."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core.meta import Meta, may_broadcast_to
from piragua._src.core.trees import leaves, tree_map, with_leaves
from piragua._src.dispatch import Array, Tag, Tensor, op
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Node, Saved, edge_of
from piragua._src.ops.basic import assign, meta_of


class PyLayerContext:
    """Carries whatever `forward` wants to tell `backward`, as attributes or saved tensors."""

    _saved: tuple[Any, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _not_in_place: tuple[Tensor, ...] = ()
    _materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for `backward`, which sees them as they are when `forward` ends."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """Return what `save_for_backward` was given."""
        return self._saved

    saved_tensors = property(saved_tensor)

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Say that these outputs have no gradient. `backward` still takes one for each."""
        self._non_differentiable = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Say that these inputs, where they are also outputs, come back as new tensors."""
        self._not_in_place = args

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether an output that gets no gradient has zeros in `backward`, or None."""
        self._materialize_grads = bool(value)


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


_HOLE = object()  # marks the place of a tensor


def _structure_of(tree: Any) -> Any:
    return tree_map(lambda leaf: _HOLE if isinstance(leaf, Tensor) else leaf, tree)


def _filled(tree: Any, tensors: Sequence[Tensor | None]) -> Any:
    remaining = iter(tensors)
    return tree_map(lambda leaf: next(remaining) if leaf is _HOLE else leaf, tree)


def _groups(values: Sequence[Any]) -> list[Any]:
    """Return the values that have gradients: tensors, and lists or tuples of nothing else."""

    def counts(value: Any) -> bool:
        items = value if isinstance(value, (list, tuple)) and value else [value]
        return all(isinstance(item, Tensor) for item in items)

    return list(filter(counts, values))


@dataclasses.dataclass(frozen=True, eq=False)
class _Backward:
    """One call's `backward`, with holes where the tape or the Program holds the tensors."""

    layer: type[PyLayer]
    context: PyLayerContext
    kept: dict[str, Any]  # the attributes of `context` that hold tensors
    inputs: list[Any]  # the Metas of each argument's tensors
    outputs: list[Any]

    def __call__(self, grads: Sequence[Tensor | None], saved: Sequence[Tensor]) -> list[Any]:
        context = copy.copy(self.context)
        vars(context).update(_filled(self.kept, saved))
        # Copies, since other tensors may have the same gradient, and `backward` may write to it.
        own = [None if grad is None else assign(grad) for grad in grads]
        answer = self.layer.backward(context, *_filled(self.outputs, own))
        answers = list(answer) if isinstance(answer, (list, tuple)) else [answer]
        label = f"{self.layer.__name__}.backward"
        if len(self.inputs) == 1 and len(self.inputs[0]) == len(answers):
            answers = [answers]
        if len(answers) != len(self.inputs):
            counts = f"{len(answers)} gradients, but forward took {len(self.inputs)} tensors"
            raise ValueError(f"{label} returned {counts}")
        found: list[Any] = []
        for metas, group in zip(self.inputs, answers, strict=True):
            flat = [None] * len(metas) if group is None else leaves(group)
            if len(flat) != len(metas):
                raise ValueError(f"{label} returned {len(flat)} gradients for {len(metas)} tensors")
            for meta, grad in zip(metas, flat, strict=True):
                shape = meta.shape if grad is None else meta_of(grad, f"{label}'s result").shape
                if not may_broadcast_to(meta.shape, shape):
                    shapes = f"{list(shape)} for an input of {list(meta.shape)}"
                    raise ValueError(f"{label} returned the shape {shapes}")
            found += flat
        return found


class _PyLayerNode(Node):
    __slots__ = ("backward", "label", "saved", "takes_none")

    def __init__(
        self,
        backward: _Backward,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        saved: Sequence[Tensor],
    ) -> None:
        super().__init__([edge_of(x) for x in inputs], [output.meta for output in outputs])
        self.backward, self.label = backward, backward.layer.__name__
        self.takes_none = not backward.context._materialize_grads
        positions = {output: index for index, output in enumerate(outputs)}
        self.saved: list[tuple[Saved, int | None]] | None = [
            (Saved(tensor), None if tensor in set(inputs) else positions.get(tensor))
            for tensor in saved
        ]

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        if self.saved is None:
            raise RuntimeError(
                f"backward has already gone through {self.label} and freed its values; "
                "pass retain_graph=True the first time"
            )
        edges = (None if index is None else (self, index) for _, index in self.saved)
        pairs = zip(self.saved, edges, strict=True)
        return self.backward(grads, [saved.read(self.label, edge) for (saved, _), edge in pairs])

    def release(self) -> None:
        self.saved = self.saved and None


@op(tags=Tag.OWN_GRADIENT)
def pylayer(
    outputs: Sequence[Meta], inputs: Sequence[Meta], saved: Sequence[Meta], backward: Any
) -> list[Meta]:
    """Return `outputs`, whose gradient `backward` takes to `inputs`.

    This is how a Program remembers a PyLayer, so that every copy of it has the user's gradient.
    """
    return list(outputs)


@pylayer.reference
def _(outputs: Sequence[Array], *_: Any) -> list[Array]:
    return [output.copy() for output in outputs]


@pylayer.decomposition
def _(outputs: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return list(map(assign, outputs))


@pylayer.vjp("inputs")
def _(grad: Sequence[Tensor], saved: Sequence[Tensor], backward: Callable[..., Any]) -> Any:
    return backward(grad, saved)


class PyLayer:
    """A function with its own gradient. Define `forward` and `backward`, and call `apply`."""

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the outputs. Nothing here is recorded."""
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Given a gradient for each tensor that `forward` returned, return one for each it took."""
        raise NotImplementedError("a PyLayer must define backward to have a gradient")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Return what `forward` does, with `backward` as its gradient."""
        arguments = _groups([*args, *kwargs.values()])
        inputs = _tensors_in(arguments)
        versions = {x: x._counter()[0] for x in inputs}
        context = PyLayerContext()
        with using(grad_enabled=False):
            result = cls.forward(context, *args, **kwargs)
        groups = _groups(result if isinstance(result, (list, tuple)) else [result])
        outputs = _tensors_in(groups)
        if not outputs:
            raise ValueError(f"{cls.__name__}.forward must return at least one Tensor")
        # Recorded even under `no_grad`: whoever runs the Program later may want its gradient.
        if state.tracer is None and not (state.grad_enabled and any(map(edge_of, inputs))):
            return result

        attributes = vars(context)
        constant = set(attributes.pop("_non_differentiable", ()))
        apart = set(attributes.pop("_not_in_place", ()))
        # A Program must hold every tensor that `backward` reads; the tape need only hold these.
        names = [n for n in attributes if (state.tracer or n == "_saved")]
        kept = {name: attributes.pop(name) for name in names if _tensors_in(attributes[name])}
        metas = [[x.meta for x in _tensors_in(argument)] for argument in arguments]
        backward = _Backward(cls, context, _structure_of(kept), metas, _structure_of(groups))
        if state.tracer is not None:
            results = pylayer(outputs, inputs, _tensors_in(kept), backward)
        else:
            node = _PyLayerNode(backward, inputs, outputs, _tensors_in(kept))
            written = {x for x in inputs if x._counter()[0] != versions[x]} - apart
            # New handles, or `context` could hold the node that holds it.
            results = [x if x in written else x._alias() for x in outputs]
            node.attach(results)
        for output, new in zip(outputs, results, strict=True):
            if output in constant:
                new.stop_gradient, new._edge = True, None
        replacements = dict(zip(outputs, results, strict=True))
        replaced = (replacements.get(x, x) if isinstance(x, Tensor) else x for x in leaves(result))
        return with_leaves(result, replaced)
