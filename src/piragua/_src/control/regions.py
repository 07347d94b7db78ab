"""`pd_op.while` and `pd_op.if`, over flat lists of values (see `values`)."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from piragua._src.autograd.leaves import is_leaf
from piragua._src.control import sharing, values
from piragua._src.control.gradients import BranchNode, LoopNode
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef, Symbolic, Tensor, structure
from piragua._src.dispatch.modes import BlockScope
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import Node
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer, current_tracer, snapshot, unlink
from piragua._src.ir.program import UNWRITTEN, Value

Step = Callable[..., Sequence[Any]]
_CONDITION = "the condition"
_MAX_TRACES = 64  # each but the last learns something new; most bodies need one or two


class Region(OpDef[Any]):
    """An op whose blocks decide its results."""

    def __init__(self, signature: Callable[..., Any], run: Callable[..., Any]) -> None:
        super().__init__(signature, name=f"pd_op.{signature.__name__.strip('_')}")
        self._run = run

    def infer(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> None:
        """Leave the results to the blocks."""

    def replay(
        self, operands: tuple[Any, ...], attrs: tuple[Any, ...], blocks: Sequence[Any]
    ) -> Sequence[Tensor]:
        """Run it, or add it to the Program that is being built."""
        return self._run(*operands, *blocks)


def _is_true(condition: Any) -> bool:
    if isinstance(condition, bool):
        return condition
    return bool(values.as_condition(condition, _CONDITION)._array.item())


def loop(condition: Any, inputs: Sequence[Any], step: Step) -> list[Any]:
    """Return the variables once the condition is false. `step` gives it, and then them, anew."""
    if state.tracer is not None:
        return _Loop(current_tracer(), inputs, step).trace(condition)
    variables = list(inputs)
    while _is_true(condition):
        condition, *variables = step(*variables)
    return variables


def branch(condition: Any, if_true: Step, if_false: Step, align: Step | None = None) -> list[Any]:
    """Return the list of values that one of two functions gives.

    `align` is called once both have been traced, and gives the two lists in their place.
    """
    if state.tracer is None or isinstance(condition, bool):
        return list(if_true() if _is_true(condition) else if_false())
    tracer = current_tracer()
    condition = tracer.lift(values.as_condition(condition, _CONDITION))
    notes = _next_notes(tracer)
    scopes = [tracer.new_scope((), notes.setdefault(side, {})) for side in (True, False)]
    with _undone_on_error(tracer, scopes):
        given, returned = [], []
        for scope, function in zip(scopes, (if_true, if_false), strict=True):
            with tracer.inside(scope):
                returned.append(list(function()))
                given.append([_frozen(tracer, value) for value in returned[-1]])
        given = list(align()) if align else given
        # An outer tensor that both sides hand back is the result itself, so later writes reach it.
        both = enumerate(zip(*returned, strict=False))
        same = {index: a for index, (a, b) in both if a is b and isinstance(a, Tensor)}
        if len(given[0]) != len(given[1]):
            raise ValueError(f"the branches give {len(given[0])} and {len(given[1])} values")
        count, targets = len(given[0]), list(scopes[0].written | scopes[1].written)
        for scope, side in zip(scopes, given, strict=True):
            side += [scope.written.get(target, target) for target in targets]
        joined = {
            index: _joined(tracer, scopes, pair, f"result {index} of the branches")
            for index, pair in enumerate(zip(*given, strict=True))
            if index not in same
            and _needs_tensor(pair[0], pair[1], f"result {index} of the branches")
        }
    for number, scope in enumerate(scopes):
        with tracer.inside(scope):
            structure.yield_([pair[number] for pair, _ in joined.values()])
    metas = [values.declared(meta) for _, meta in joined.values()]
    results = tracer.append(if_, (condition,), (), metas, [scope.block for scope in scopes])
    _tape(BranchNode, tracer, scopes, [], results, [pair for pair, _ in joined.values()])
    chosen = dict(zip(joined, results, strict=True))
    outputs = [*(dict(enumerate(given[0])) | same | chosen).values()]
    for target, result in zip(targets, outputs[count:], strict=True):
        was_computed = isinstance(target, Symbolic) and not is_leaf(target)
        is_cut = was_computed and state.grad_enabled and result.stop_gradient
        tracer.overwrite(target, result)
        if is_cut:  # both sides have replaced what it was computed from
            target.stop_gradient = True
    return outputs[:count]


def _frozen(tracer: Tracer, value: Any) -> Any:
    """Return a value that stays as it is when the block ends and its writes are taken back."""
    return snapshot(tracer.lift(value)) if isinstance(value, Tensor) else value


def _needs_tensor(a: Any, b: Any, subject: str) -> bool:
    if (a is None and b is None) or not all(x is None or values.is_data(x) for x in (a, b)):
        values.check_same(a, b, subject)
        return False
    return not (type(a) is type(b) and isinstance(a, (int, float)) and a == b)


def _joined(
    tracer: Tracer, scopes: Sequence[BlockScope], given: Sequence[Any], subject: str
) -> tuple[list[Tensor], Meta]:
    """Return what the two branches yield for one result, and a Meta that covers both."""
    pair = list(given)
    first = max((0, 1), key=lambda side: (isinstance(pair[side], Tensor), pair[side] is not None))
    with tracer.inside(scopes[first]):
        pair[first] = values.as_tensor(pair[first])
    for side in (1 - first, first):
        other = values.seen_from(tracer.block, pair[1 - side].meta)
        with tracer.inside(scopes[side]):
            pair[side] = tracer.lift(values.promoted(values.fitted(pair[side], other), other))
    meta = values.covering(pair[0].meta, pair[1].meta, subject)
    return pair, values.seen_from(tracer.block, meta)


class _Loop:
    """Traces a body until what it gives is no more than what it was assumed to take."""

    def __init__(self, tracer: Tracer, inputs: Sequence[Any], step: Step) -> None:
        self.tracer, self.step, self.count = tracer, step, len(inputs)
        # The inputs, a flag for each of `pairs`, and the outer tensors that the body writes to.
        self.sources = list(inputs)
        self.pairs: list[sharing.Pair] = []
        # For each one that is a tensor in the Program: what the iterations so far have made of it.
        self.seen: dict[int, Meta] = {}
        # When an enclosing body is traced again, this loop starts from what it found the last
        # time. Otherwise the time for nested loops would be exponential in their depth.
        # That trace may have had another loop in this place, which its inputs give away.
        kinds = tuple(x.dtype if isinstance(x, Tensor) else type(x) for x in inputs)
        self.notes = _next_notes(tracer).setdefault(kinds, {})
        for target in self.notes.get("targets", ()):
            if isinstance(target, Symbolic) and tracer.block.sees(target._value):
                self.sources.append(target)
        self.guesses = self.notes.get("seen", {})

    @property
    def first_target(self) -> int:
        """The place among the sources of the first outer tensor."""
        return self.count + len(self.pairs)

    def trace(self, condition: Any) -> list[Any]:
        tracer = self.tracer
        condition = snapshot(tracer.lift(values.as_condition(condition, _CONDITION)))
        for _ in range(_MAX_TRACES):
            roll_back, scopes = tracer.checkpoint(), list[BlockScope]()
            with _undone_on_error(tracer, scopes):
                results = self.attempt(condition, scopes)
            if results is not None:
                return results
            unlink(scopes[0].block.ops)
            roll_back()
        raise ValueError("the loop's body does something else each time that it is traced")

    def start(self) -> tuple[dict[int, Tensor], dict[int, Meta]]:
        """Return the first value of each variable that is a tensor, and a Meta for all of them."""
        tracer, initial, metas = self.tracer, dict[int, Tensor](), {}
        for index, source in enumerate(self.sources):
            seen = self.seen.get(index)
            if seen is None and index in self.guesses and index < self.count:
                guess = values.seen_from(tracer.block, self.guesses[index])
                with contextlib.suppress(TypeError, ValueError):
                    seen = values.covering(values.fitted(source, guess).meta, guess, "")
            if seen is None and not values.is_data(source):
                continue
            tensor = values.as_tensor(source) if seen is None else values.fitted(source, seen)
            initial[index] = snapshot(tracer.lift(tensor))
            metas[index] = values.covering(tensor.meta, seen or tensor.meta, _variable(index))
        return initial, metas

    def attempt(self, condition: Tensor, scopes: list[BlockScope]) -> list[Any] | None:
        """Add the loop and return its results, or learn more about its variables."""
        tracer = self.tracer
        known = len(tracer.program.block.ops)
        initial, metas = self.start()
        scope = tracer.new_scope(map(values.declared, metas.values()), self.notes.setdefault(0, {}))
        scopes.append(scope)
        args = dict(zip(metas, map(symbolic, scope.block.args), strict=True))
        if state.grad_enabled:  # any of them may come to depend on something with a gradient
            Node((), [arg.meta for arg in args.values()]).attach(list(args.values()))
        variables = [args.get(n, self.sources[n]) for n in range(self.count)]
        with tracer.inside(scope):
            for index in range(self.first_target, len(self.sources)):
                tracer.overwrite(self.sources[index], args[index])
            flags = [args[index] for index in range(self.count, self.first_target)]
            again, iteration = self.iteration(scope, variables, flags)
            again = _frozen(tracer, values.as_condition(again, _CONDITION))
            finals = self.finals([*iteration.given, *self.sources[self.first_target :]], metas)
        if self.learn_pairs(iteration):
            return None
        is_settled = self.learn(finals, metas)
        late = self.late_targets(scope, known)
        if not is_settled or late is None:
            return None
        for target in late:
            index, first = len(self.sources), snapshot(tracer.lift(target))
            self.sources.append(target)
            scope.block.args.append(Value(first.meta, scope.block))
            first._value.replace_with(scope.block.args[-1])
            initial[index], finals[index], metas[index] = first, scope.written[target], first.meta
        with tracer.inside(scope):
            structure.yield_([again, *finals.values()])
        if tracer.is_static_mode:  # its users look at the operation, and expect Paddle's results
            for index in self.unchanged(iteration, initial):
                self.capture(scope, [*metas].index(index), initial.pop(index))
                del finals[index], metas[index]
        inputs = tuple(initial.values())
        result_metas = [values.declared(meta) for meta in metas.values()]
        results = tracer.append(while_, (condition, inputs), (), result_metas, [scope.block])
        _tape(
            LoopNode, tracer, scopes, inputs, results, [*zip(inputs, finals.values(), strict=True)]
        )
        self.notes |= {"targets": self.sources[self.first_target :], "seen": metas}
        outputs = dict(enumerate(self.sources)) | dict(zip(metas, results, strict=True))
        for index in range(self.first_target, len(self.sources)):
            tracer.overwrite(self.sources[index], outputs[index])
        for index, variable in enumerate(variables):
            source = self.sources[index]
            if iteration.given[index] is variable and isinstance(source, Tensor):
                if variable in iteration.written:
                    tracer.overwrite(source, outputs[index])
                outputs[index] = source  # as in Python, it is the same tensor throughout
        return [outputs[index] for index in range(self.count)]

    def unchanged(self, iteration: sharing.Iteration, initial: Mapping[int, Tensor]) -> list[int]:
        """Return the variables that each iteration hands back as it got them, unless all are."""
        found = [
            index
            for index, variable in enumerate(iteration.variables)
            if isinstance(self.sources[index], Tensor)
            and iteration.given[index] is variable
            and variable not in iteration.written
            and variable.meta == initial[index].meta
        ]
        return found if len(found) < len(initial) else []

    def capture(self, scope: BlockScope, place: int, first: Any) -> None:
        """Have the finished body read the first value of a variable, and no longer carry it."""
        arg, end = scope.block.args.pop(place), scope.block.ops[-1]
        yielded = end.operands[0]
        end.operands = ((*yielded[: place + 1], *yielded[place + 2 :]),)
        if arg not in end.inputs():
            del arg.users[end]
        self.tracer.substitute(arg, first._value)
        if not first.stop_gradient:
            scope.captured.setdefault(first._value, first)

    def iteration(
        self, scope: BlockScope, variables: list[Any], flags: Sequence[Tensor]
    ) -> tuple[Any, sharing.Iteration]:
        """Trace the body, and return the condition too. The next flags follow what it gives."""
        tracer, around = self.tracer, self.tracer.partners
        inputs = [x for x in self.sources[: self.count] if isinstance(x, Tensor)]
        handles = {x: tracer.lift(x) for x in inputs}
        reads = {x: handle._reads for x, handle in handles.items()}
        pairs = [sharing.tensors_of(pair, variables) for pair in self.pairs]
        partners = sharing.with_pairs(around, zip(pairs, flags, strict=True))
        try:
            tracer.partners = partners
            again, *given = self.step(*variables)
        finally:
            tracer.partners = around
        if len(given) != self.count:
            raise ValueError(f"the loop has {self.count} variables, but gets {len(given)} back")
        given += [sharing.is_same(*sharing.tensors_of(x, given), partners) for x in self.pairs]
        read = {x for x, handle in handles.items() if handle._reads != reads[x]}
        return again, sharing.Iteration(variables, given, read, set(scope.before))

    def learn_pairs(self, iteration: sharing.Iteration) -> bool:
        """Find the tensors that must hear of each other's writes. Tell whether any are new."""
        inputs, partners = self.sources[: self.count], self.tracer.partners
        pairs = sharing.pairs_for(inputs, iteration, self.tracer.block, partners)
        if len(pairs) <= len(self.pairs):
            return False
        flags = [sharing.is_same(*sharing.tensors_of(pair, inputs), partners) for pair in pairs]
        self.sources[self.count :] = [*flags, *self.sources[self.first_target :]]
        self.pairs, self.seen = pairs, {n: x for n, x in self.seen.items() if n < self.count}
        return True

    def finals(self, given: Sequence[Any], metas: Mapping[int, Meta]) -> dict[int, Tensor]:
        """Return, as tensors, the values with which an iteration ends."""
        finals = {}
        for index, (source, value) in enumerate(zip(self.sources, given, strict=True)):
            if index in metas and (value is None or values.is_data(value)):
                finals[index] = values.fitted(value, metas[index])
            elif source is None and values.is_data(value):
                finals[index] = values.as_tensor(value)
            else:
                values.check_same(source, value, _variable(index))
        return {index: _frozen(self.tracer, tensor) for index, tensor in finals.items()}

    def learn(self, finals: Mapping[int, Tensor], assumed: Mapping[int, Meta]) -> bool:
        """Widen `seen` by what an iteration gives, and tell whether `assumed` was wide enough."""
        for index, final in finals.items():
            meta = values.seen_from(self.tracer.block, final.meta)
            before = assumed.get(index, meta)
            # A number takes the dtype of what is added to it, and one element takes its axes.
            is_number = not isinstance(self.sources[index], Tensor)
            adapts = (is_number and before.dtype is not meta.dtype) or before.rank < meta.rank
            adapts &= before.shape != UNWRITTEN
            if not (adapts and before.layout is meta.layout):
                meta = values.covering(before, meta, _variable(index))
            self.seen[index] = meta
        return all(self.seen[index] == assumed.get(index) for index in finals)

    def late_targets(self, scope: BlockScope, known: int) -> list[Tensor] | None:
        """Return the newly written tensors if they can be carried with no new trace, else None.

        They can if the body was the first to use them. It may have made them too, as a layer does
        its statistics, and then another trace would only find others.
        """
        carried = set(self.sources[self.first_target :])
        parameters = {
            self.tracer.program.parameters.get(op.attrs.get("parameter_name", ""))
            for op in self.tracer.program.block.ops[known:]
        }
        new = {target: final for target, final in scope.written.items() if target not in carried}
        late = {t: None for t, final in new.items() if t in parameters and final.meta == t.meta}
        self.sources += [target for target in new if target not in late]
        return list(late) if len(late) == len(new) else None


def _variable(index: int) -> str:
    return f"loop variable {index}"


def _next_notes(tracer: Tracer) -> dict[Any, Any]:
    return tracer.scope.next_notes() if tracer.scope else {}


@contextlib.contextmanager
def _undone_on_error(tracer: Tracer, scopes: Sequence[BlockScope]) -> Iterator[None]:
    roll_back = tracer.checkpoint()
    try:
        yield
    except BaseException:
        unlink(op for scope in scopes for op in scope.block.ops)
        roll_back()
        raise


def _tape(
    node_type: type[LoopNode | BranchNode],
    tracer: Tracer,
    scopes: Sequence[BlockScope],
    inputs: Sequence[Tensor],
    results: Sequence[Tensor],
    sources: Sequence[Sequence[Tensor]],
) -> None:
    """Tape the operation that was just added. `sources` lists what each result may be."""
    operation = tracer.block.ops[-1]
    handles = {value: x for scope in scopes for value, x in scope.captured.items()}
    captured = [tracer.lift(handles[value]) for value in operation.captures() if value in handles]
    tensors = [*map(tracer.lift, inputs), *captured]
    if state.grad_enabled and not all(tensor.stop_gradient for tensor in tensors):
        node = node_type(operation, tensors)
        for index, (result, options) in enumerate(zip(results, sources, strict=True)):
            if result.dtype.kind in "fc" and not all(x.stop_gradient for x in options):
                result.stop_gradient, result._edge = False, (node, index)
            elif result.dtype.kind == "i" and not all(x.stop_gradient for x in options):
                result.stop_gradient = False  # as Paddle shows it, though it has no gradient


@functools.partial(Region, run=loop)
def while_(cond: Meta, inputs: Sequence[Meta]) -> None:
    """A loop. Its block takes the variables, and yields the next condition and then them."""


@functools.partial(Region, run=branch)
def if_(cond: Meta) -> None:
    """A choice between two blocks, of which the first is for true."""
