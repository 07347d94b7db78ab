"""What both kinds of program file are read into: steps that call our ops on named variables.

A Model keeps nothing of the file but what decides results. Tracing it gives a Program, and it can
be traced again for inputs of other shapes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from piragua._src.core import assumptions, sizes
from piragua._src.core.assumptions import Assumptions, Conditions
from piragua._src.core.errors import reworded
from piragua._src.core.meta import Meta
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import current_tracer, trace
from piragua._src.formats.weights import Wanted, Weights, stand_ins
from piragua._src.ir.program import Program
from piragua._src.ops.checks import assuming

MAX_NESTING = 32  # of blocks
_MAX_NAME, _MAX_CAUSE = 120, 600  # in a message


@dataclasses.dataclass(frozen=True, slots=True)
class FileVariable:
    """A place that holds a tensor. It may be assigned more than once."""

    name: str


Scope: TypeAlias = "MutableMapping[FileVariable, Any]"


class Step(NamedTuple):
    """One call. A FileVariable among its arguments stands for its value at that time."""

    function: Callable[..., Any]
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    results: Sequence[FileVariable | list[FileVariable] | None]
    location: str

    def run(self, scope: Scope) -> None:
        """Make the call, and assign its results. One that it does not give stays unset."""
        args, keywords = tree_map(lambda x: value_in(scope, x), (self.args, self.keywords))
        answer = self.function(*args, **keywords)
        values = answer if isinstance(answer, tuple) else (answer,)
        for target, value in zip(self.results, values, strict=False):
            if not isinstance(target, list):
                scope.update({target: value} if target else {})
            elif len(target) == len(value):
                scope.update(zip(target, value, strict=True))
            else:
                raise ValueError(f"the op gives {len(value)} results, not {len(target)}")

    @property
    def targets(self) -> Iterator[FileVariable]:
        """The variables that it writes."""
        return filter(None, leaves(self.results))


def value_in(scope: Scope, argument: Any) -> Any:
    """Return the value of a FileVariable. Anything else stands for itself."""
    if not isinstance(argument, FileVariable):
        return argument
    if scope.get(argument) is None:
        raise ValueError(f"{argument.name!r:.120} is read, but no op gives it a value")
    return scope[argument]


def run_steps(steps: Sequence[Any], scope: Scope) -> None:
    """Trace steps in order. An error says which op of the file it came from."""
    for step in steps:
        current_tracer().location = step.location
        try:
            step.run(scope)
        except Exception as error:  # a damaged file can hand any op anything
            if "\n  in the op from " in str(error):
                raise
            known = isinstance(error, (TypeError, ValueError, IndexError, NotImplementedError))
            is_clear = known and len(str(error)) < _MAX_CAUSE
            cause = error if is_clear else ValueError(f"the op is damaged: {error!r:.80}")
            raise reworded(cause, after=f"\n  in the op from {step.location:.300}") from None


class UnsupportedOps:
    """What a model needs and we lack, gathered so that one error can tell it all."""

    def __init__(self) -> None:
        self.ops: set[str] = set()
        self.options: set[str] = set()

    def report(self, opening: str) -> None:
        """Raise the error, if there is anything to report."""
        parts = [
            f"{what}: {', '.join(name[:_MAX_NAME] for name in sorted(names))}"
            for what, names in (("ops", self.ops), ("attributes and inputs", self.options))
            if names
        ]
        if parts:
            listed = "; or these ".join(parts)
            raise NotImplementedError(f"{opening}: no support for these {listed}")


@dataclasses.dataclass
class Model:
    """A program file, read. Sizes that it leaves open are -1 in its Metas."""

    inputs: dict[str, tuple[FileVariable, Meta]] = dataclasses.field(default_factory=dict)
    outputs: list[tuple[str, FileVariable]] = dataclasses.field(default_factory=list)
    steps: list[Any] = dataclasses.field(default_factory=list)
    wanted: dict[str, Wanted] = dataclasses.field(default_factory=dict)  # weights, by name
    checksum: int | None = None  # of the weights, if we saved the program
    weights: Weights | None = None
    format: str = ""  # and its version, in words
    op_names: list[str] = dataclasses.field(default_factory=list)  # as the file has them
    conditions: Conditions | None = None  # on the inputs' shapes, if we saved the program
    variants: list[Model] = dataclasses.field(default_factory=list)  # for shapes that break them

    def input_metas(self) -> dict[str, Meta]:
        """Return what the file declares for each input, in order."""
        return {name: meta for name, (_, meta) in self.inputs.items()}

    def program(
        self, inputs: Mapping[str, Meta] | None = None, weights: Mapping[str, Tensor] | None = None
    ) -> Program:
        """Return a Program on `weights`, or on its own. `inputs` replaces what the file declares.

        If the Model has no weights yet, zeros that take no memory stand in for them.
        """
        if strangers := set(inputs or ()) - set(self.inputs):
            raise ValueError(f"the inputs are {list(self.inputs)}, not {sorted(strangers)}")
        are_real = weights is not None or self.weights is not None
        if weights is None:
            weights = self.weights.read() if self.weights else stand_ins(self.wanted)

        def run(*tensors: Tensor) -> list[Tensor]:
            # An op may read sizes from an eager tensor, which it must not do from a stand-in.
            lift = current_tracer().lift
            return self.call(tensors, weights if are_real else tree_map(lift, dict(weights)))

        # The Program must be differentiable even if it is loaded under `no_grad`. Untrainable
        # handles keep it off the tape, where ops would be replaced by their decompositions.
        trainable = [weight for weight in weights.values() if not weight.stop_gradient]
        for weight in trainable:
            weight.stop_gradient = True
        try:
            with using(grad_enabled=True, amp=None):  # the file has settled the precisions
                names = [name for name, _ in self.outputs]
                return trace(run, self.input_metas() | dict(inputs or {}), names)
        finally:
            for weight in trainable:
                weight.stop_gradient = False

    def version(
        self,
        signature: Sequence[Meta],
        shapes: Mapping[str, sizes.Shape] | None = None,
        weights: Mapping[str, Tensor] | None = None,
    ) -> tuple[Conditions, Program]:
        """Return a Program that serves inputs of `shapes`, and which others it serves too."""
        with Assumptions(shapes).active() as assumed:
            program = self.program(dict(zip(self.inputs, signature, strict=True)), weights)
        return assumed.conditions(), program

    def call(self, tensors: Sequence[Tensor], weights: Mapping[str, Tensor]) -> list[Tensor]:
        """Add the model's ops to the Program that is being built, and return its outputs."""
        inputs = dict(zip(self.inputs, tensors, strict=True))
        chosen = self if self.conditions is None else self._variant_for(inputs)
        scope: Scope = {FileVariable(name): weight for name, weight in weights.items()}
        scope.update({place: inputs[name] for name, (place, _) in chosen.inputs.items()})
        location = current_tracer().location
        try:
            run_steps(chosen.steps, scope)
        finally:
            current_tracer().location = location
        for name, variable in chosen.outputs:
            if not isinstance(scope.get(variable), Tensor):
                raise ValueError(f"cannot load the model: no op gives its output {name!r}")
        return [scope[variable] for _, variable in chosen.outputs]

    def _variant_for(self, inputs: dict[str, Tensor]) -> Model:
        """Return the variant that serves the inputs, and put any checks of that on them."""
        shapes = {name: x.meta.shape for name, x in inputs.items()}
        for name, meta in self.input_metas().items():
            if meta.rank != len(shapes[name]):
                counts = f"{meta.rank} axes, not {len(shapes[name])}"
                raise ValueError(f"input {name!r} must have {counts}")
        refusals = []
        for variant in (self, *self.variants):
            conditions, checks = variant.conditions or Conditions(), []
            for number, slack in enumerate(conditions.slacks(shapes)):
                holds = self._holds(slack)
                if holds is None:
                    checks.append((slack, conditions.places(number)))
                elif not holds:
                    refusals.append(self._refusal(conditions.places(number)))
                    break
            else:
                for slack, places in checks:
                    for name, x in inputs.items():
                        inputs[name] = assuming(x, slack, self._refusal(places))
                return variant
        raise ValueError(refusals[0])

    def _holds(self, slack: sizes.Size) -> bool | None:
        """Tell whether a condition holds, or give None if only a run can tell."""
        if not isinstance(slack, sizes.Dim):
            return slack >= 0
        assumed = assumptions.current()
        if assumed is None or not assumed.covers(slack) or current_tracer().scope is not None:
            return None
        if self.variants or assumed.example(slack) is None:
            return assumed.choose(slack, True)
        return assumed.holds(slack)

    def _refusal(self, places: Sequence[assumptions.Place]) -> str:
        metas = self.input_metas()
        listed = " and ".join(
            f"axis {axis} of input {name!r}, saved with the shape {list(metas[name].shape)}"
            for name, axis in places
        )
        return (
            f"the model does not serve this shape: it depends on {listed}; "
            "save it with None for a size that varies, or with the size that it is to serve"
        )
