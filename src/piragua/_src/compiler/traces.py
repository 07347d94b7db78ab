"""The Program of a jitted function, what runs it, and the Programs of its gradients."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from piragua._src.autograd.engine import gradients
from piragua._src.compiler import Executable, Options, compile
from piragua._src.compiler.lowering import is_quick
from piragua._src.compiler.runner import Runner
from piragua._src.core import sizes
from piragua._src.dispatch import Tensor, structure
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import current_tracer, trace
from piragua._src.ir.program import Operation, Program
from piragua._src.ops.basic import full
from piragua._src.runtime.interpreter import Interpreter

Flags = tuple[bool, ...]
Made = TypeVar("Made")


class _lazy(Generic[Made]):
    """`cached_property` without its lock, which a fork during a compilation would inherit held."""

    def __init__(self, make: Callable[[JitProgram], Made]) -> None:
        self._make = make

    def __get__(self, owner: JitProgram, kind: object = None) -> Made:
        return vars(owner).setdefault(self._make.__name__, self._make(owner))


class Rematerialisation(NamedTuple):
    """What the tape needs of a Program whose gradient can be made from its inputs alone."""

    reached: list[Flags]  # for each output, the inputs that it sends a gradient to
    used: Flags  # the inputs that any output sends a gradient to
    # The inputs from which forward values are made again. Eager code would have kept those values,
    # so an optimizer's update must not show in these inputs.
    frozen: Flags


class Gradient(NamedTuple):
    """A Program from outputs' gradients, totals so far and inputs, to the inputs' gradients."""

    trace: JitProgram
    reads: list[int]  # the inputs that it takes, after the gradients and the totals
    targets: list[int]  # the inputs whose gradients it gives


class JitProgram:
    """One Program. The first `donate` outputs may be written over the first inputs."""

    def __init__(self, label: str, program: Program, donate: int = 0) -> None:
        self.label, self.program, self.donate = label, program, donate
        self._gradients: dict[tuple[Flags, Flags, Flags], Gradient] = {}

    @_lazy
    def runner(self) -> Runner:
        """It serves any call: on the tape or not, with views, effects and loops."""
        return Runner(self.program, self.label)

    @_lazy
    def executable(self) -> Executable:
        """It runs off the tape, and gives each result in the order of axes that suits it."""
        donors = tuple((number, number) for number in range(self.donate))
        owned = 0 if donors else None
        options = Options(owned=owned, checked=False, donors=donors, is_eager_call=True)
        return compile(self.program, options=options)

    @_lazy
    def gives_new_memory(self) -> bool:
        """Whether eager code would give each result memory of its own."""
        outputs = [value for _, value in self.program.outputs()]
        makers = [value.producer.definition for value in outputs if value.producer]
        is_borrowed = any(op is structure.data or op.is_view for op in makers)
        has_regions = any(op.blocks for op in self.program.block.ops)
        is_distinct = len(set(outputs)) == len(outputs)
        return is_distinct and not (is_borrowed or has_regions or self.program.parameters)

    @_lazy
    def has_fixed_shapes(self) -> bool:
        """Whether the inputs' shapes decide those of the outputs."""
        shapes = tuple(value.meta.shape for _, value in self.program.outputs())
        inputs = set(self.program.inputs().values())
        return all(x.is_length and x.origin in inputs for x in sizes.symbols_in(shapes))

    @_lazy
    def rematerialisation(self) -> Rematerialisation | None:
        """How to tape a call without keeping any value, if its gradient needs only cheap ones."""
        if any(op.has_effects() for op in self.program.block.ops):
            return None
        if any(len(value.users) > 1 for _, value in self.program.outputs()):
            return None  # one result is made from another, whose hooks would have to see that
        reached: list[Flags] = []
        forward: set[Operation] = set()

        def all_gradients(*inputs: Tensor) -> list[Tensor]:
            outputs = self._replay(inputs, [True] * len(inputs))
            forward.update(current_tracer().block.ops)
            found = [gradients([output], inputs, retain_graph=True) for output in outputs]
            reached.extend(tuple(grad is not None for grad in grads) for grads in found)
            return [grad for grads in found for grad in grads if grad is not None]

        with using(grad_enabled=True, saved_hooks=None):
            program = trace(all_gradients, {k: x.meta for k, x in self.program.inputs().items()})
        inputs = program.inputs().values()
        remade = [op for op in program.block.ops if op in forward]
        remade = [op for op in remade if op.definition is not structure.data]
        if not all(is_quick(op) or op.definition.is_view or op.definition is full for op in remade):
            return None
        computing = {op for op in remade if op.definition is not full}
        frozen = tuple(not computing.isdisjoint(value.users) for value in inputs)
        return Rematerialisation(reached, tuple(map(any, zip(*reached, strict=True))), frozen)

    def gradient(self, seeded: Flags, wanted: Flags, added: Flags) -> Gradient:
        """Return the gradient of the `wanted` inputs, given those of the `seeded` outputs.

        That of each `added` input is added to a total, which saves a pass over memory.
        """
        key = seeded, wanted, added
        if key not in self._gradients:
            self._gradients[key] = self._new_gradient(*key)
        return self._gradients[key]

    def _new_gradient(self, seeded: Flags, wanted: Flags, added: Flags) -> Gradient:
        output_metas = [value.meta for _, value in self.program.outputs()]
        input_metas = [value.meta for value in self.program.inputs().values()]
        metas = [*itertools.compress(output_metas, seeded), *itertools.compress(input_metas, added)]
        seed_count, count = sum(seeded), len(metas)
        metas += input_metas
        targets: list[int] = []

        def backward(*tensors: Tensor) -> list[Tensor]:
            seeds, inputs = tensors[:seed_count], tensors[count:]
            results = list(itertools.compress(self._replay(inputs, wanted), seeded))
            found = gradients(results, inputs, seeds, create_graph=True)
            numbers = itertools.compress(range(len(inputs)), added)
            for number, total in zip(numbers, tensors[seed_count:count], strict=True):
                grad = found[number]
                found[number] = total if grad is None else total + grad
            targets.extend(number for number, grad in enumerate(found) if grad is not None)
            return [grad for grad in found if grad is not None]

        with using(grad_enabled=True, saved_hooks=None):
            program = trace(backward, {str(number): meta for number, meta in enumerate(metas)})
        inputs = list(program.inputs().values())[count:]
        reads = [number for number, value in enumerate(inputs) if value.users or value.symbols]
        unread = {value.producer for number, value in enumerate(inputs) if number not in reads}
        program.block.ops = [op for op in program.block.ops if op not in unread]
        return Gradient(JitProgram(f"{self.label}_grad", program), reads, targets)

    def _replay(self, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor]:
        for tensor, is_wanted in zip(inputs, wanted, strict=True):
            tensor.stop_gradient = not is_wanted
        return Interpreter(self.program)(*inputs)
