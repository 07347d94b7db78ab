"""Control flow that is written as `with` statements."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.compat.fluid.calling import layer, op, outputs
from piragua._src.compat.fluid.modes import need_program
from piragua._src.compat.fluid.recording import Body
from piragua._src.control import branch, loop
from piragua._src.control.scan import scan
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer, snapshot
from piragua._src.ops import arrays
from piragua._src.ops.basic import assign, full, meta_of

__all__ = ["DynamicRNN", "IfElse", "StaticRNN", "Switch", "While"]


def _new_body(user: str) -> Body:
    need_program()
    if state.tracer is None:
        raise RuntimeError(f"{user} needs static mode; eager code can use Python's control flow")
    return Body()


def _frozen(x: Tensor) -> Tensor:
    return snapshot(current_tracer().lift(x))


class While:
    """Repeats a block while `cond` holds. The block must write to `cond`."""

    def __init__(self, cond: Tensor, is_test: bool = False, name: str | None = None) -> None:
        if meta_of(cond, "While: cond").dtype is not dtypes.bool_:
            raise TypeError(f"While: cond must be bool, not {cond.dtype.label}")
        self.cond_var = cond

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Make the ops of a `with` statement the loop's body."""
        body = _new_body("While")
        with body.recording(repeats=True):
            yield
        loop(self.cond_var, [], lambda: [*body.replay(), self.cond_var])


class Switch:
    """Runs the block of the first case that holds, or else the default one."""

    def __init__(self, name: str | None = None) -> None:
        self._cases: list[tuple[Tensor | None, Body]] | None = None

    def __enter__(self) -> Switch:
        self._cases = []
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        cases, self._cases = self._cases or [], None
        if kind is None:
            _choose(cases)

    @contextlib.contextmanager
    def case(self, condition: Tensor | None) -> Iterator[None]:
        """Make the ops of a `with` statement the block for `condition`."""
        if self._cases is None:
            raise ValueError("a case must be inside `with Switch()`")
        self._cases.append((None if condition is None else _frozen(condition), _new_body("Switch")))
        with self._cases[-1][1].recording():
            yield

    def default(self) -> contextlib.AbstractContextManager[None]:
        """Make the ops of a `with` statement the block for when no case holds."""
        if not self._cases:
            raise ValueError("the default of a Switch must follow a case")
        return self.case(None)


def _choose(cases: Sequence[tuple[Tensor | None, Body]]) -> list[Tensor]:
    if not cases:
        return []
    condition, body = cases[0]
    if condition is None:
        return body.replay()
    return branch(condition, body.replay, functools.partial(_choose, cases[1:]))


class IfElse:
    """Parts a batch by `cond`, runs a block on each part, and joins the rows again."""

    def __init__(self, cond: Tensor, name: str | None = None) -> None:
        self.cond = cond
        self._side: bool | None = None
        self._outputs: dict[bool, list[Tensor]] = {True: [], False: []}

    @contextlib.contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        self._side = side
        try:
            yield
        finally:
            self._side = None

    def true_block(self) -> contextlib.AbstractContextManager[None]:
        """Open the block for the rows where `cond` holds."""
        return self._block(True)

    def false_block(self) -> contextlib.AbstractContextManager[None]:
        """Open the block for the other rows."""
        return self._block(False)

    def _current(self) -> bool:
        if self._side is None:
            raise ValueError("input and output must be called inside a block of the IfElse")
        return self._side

    def input(self, x: Tensor) -> Tensor:
        """Return the rows of `x` that are this block's."""
        return outputs("split_lod_tensor", X=x, Mask=self.cond)[f"Out{self._current()}"]

    def output(self, *outs: Tensor) -> None:
        """Name results of this block."""
        self._outputs[self._current()] += outs

    def __call__(self) -> list[Tensor]:
        """Return the results. Those that only one block gives have only its rows."""
        if not all(self._outputs.values()):
            return self._outputs[True] or self._outputs[False]
        pairs = zip(self._outputs[True], self._outputs[False], strict=True)
        return [op("merge_lod_tensor", Mask=self.cond, InTrue=a, InFalse=b) for a, b in pairs]


class _Recurrence:
    """A body whose arguments are a step of each input, and the states."""

    def __init__(self, name: str | None = None) -> None:
        self._body: Body | None = None
        self._arguments: list[Tensor] = []
        self._inputs: dict[Tensor, Tensor] = {}  # by the argument that is a step of each
        self._firsts: dict[Tensor, Tensor] = {}  # by the argument that is the state
        self._updates: dict[Tensor, Tensor] = {}
        self._outputs: list[Tensor] = []
        self._results: list[Tensor] | None = None

    @contextlib.contextmanager
    def _block(self) -> Iterator[None]:
        body = self._body = _new_body(type(self).__name__)
        try:
            with body.recording():
                yield
        finally:
            self._body = None
        if not (self._inputs and self._outputs):
            raise ValueError(f"a {type(self).__name__} needs a step_input and an output")
        self._results = self._run(body)

    def _run(self, body: Body) -> list[Tensor]:
        raise NotImplementedError

    def _open_body(self) -> Body:
        if self._body is None:
            raise ValueError(f"this method belongs inside the block of the {type(self).__name__}")
        return self._body

    def _argument(self, kind: dict[Tensor, Tensor], source: Tensor, meta: Meta) -> Tensor:
        argument = self._open_body().argument(meta)
        self._arguments.append(argument)
        kind[argument] = source
        return argument

    def _step(
        self, body: Body, steps: Sequence[Tensor], states: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the outputs and the next states."""
        given = dict(zip([*self._inputs, *self._firsts], [*steps, *states], strict=True))
        wanted = [*self._outputs, *(self._updates.get(old, old) for old in self._firsts)]
        found = body.replay([given[x] for x in self._arguments], wanted)
        return found[: len(self._outputs)], found[len(self._outputs) :]

    def _update(self, old: Tensor, new: Tensor) -> None:
        self._open_body()
        if old not in self._firsts:
            raise ValueError("update_memory: the first argument must be what `memory` returned")
        self._updates[old] = _frozen(new)

    def output(self, *outputs: Tensor) -> None:
        """Name tensors whose values at all steps are results."""
        self._open_body()
        self._outputs += map(_frozen, outputs)

    def __call__(self) -> Any:
        """Return the one result, or the list of them."""
        if self._results is None:
            raise ValueError(f"the results of a {type(self).__name__} come after its block")
        return self._results[0] if len(self._results) == 1 else list(self._results)


class StaticRNN(_Recurrence):
    """A recurrence over the first axis of its inputs."""

    def step(self) -> contextlib.AbstractContextManager[None]:
        """Make the ops of a `with` statement one step."""
        return self._block()

    def step_input(self, x: Tensor) -> Tensor:
        """Return the present step of `x`."""
        x = self._open_body().hoisted(x)
        return self._argument(self._inputs, x, Meta(x.meta.shape[1:], x.dtype))

    def memory(
        self,
        init: Tensor | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Tensor | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Tensor:
        """Return a state that starts as `init`, or as `init_value` for each row of a batch."""
        body = self._open_body()
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("memory needs init, or else shape and batch_ref")
            whole = body.hoisted(self._inputs.get(batch_ref, batch_ref))
            axes = {"input_dim_idx": ref_batch_dim_idx, "output_dim_idx": init_batch_dim_idx}
            with body.outside():
                init = _filled_for(whole, shape, init_value, whole.dtype, **axes)
        first = body.hoisted(init)
        return self._argument(self._firsts, first, Meta(first.meta.shape, first.dtype))

    def update_memory(self, mem: Tensor, var: Tensor) -> None:
        """Make `var` the state's value at the next step."""
        self._update(mem, var)

    def step_output(self, o: Tensor) -> None:
        """Name a tensor whose values at all steps are a result."""
        self.output(o)

    def _run(self, body: Body) -> list[Tensor]:
        step = functools.partial(self._step, body)
        return scan(step, [*self._inputs.values()], [*self._firsts.values()])[0]


def _filled_for(x: Tensor, shape: Sequence[int], value: float, dtype: Any, **axes: int) -> Tensor:
    settings = {"shape": shape, "value": value, "dtype": dtype}
    return op("fill_constant_batch_size_like", Input=x, **settings, **axes)


def _some_rows_of(x: Tensor, lod: tuple[None, ...]) -> Meta:
    return Meta((sizes.unknown(), *x.meta.shape[1:]), x.dtype, lod=lod)


class DynamicRNN(_Recurrence):
    """A recurrence over sequences. A step has a row for each one that is still going.

    The longest come first, and so the rows of a state's `init` are theirs, unless `need_reorder`.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._table: Tensor | None = None

    def block(self) -> contextlib.AbstractContextManager[None]:
        """Make the ops of a `with` statement one step."""
        return self._block()

    def _ranks(self) -> Tensor:
        if self._table is None:
            raise ValueError("step_input must come first in the block of a DynamicRNN")
        return self._table

    def step_input(self, x: Tensor, level: int = 0) -> Tensor:
        """Return the present row of each sequence of `x`."""
        body = self._open_body()
        x = body.hoisted(x)
        with body.outside():
            if self._table is None:
                self._table = op("lod_rank_table", X=x, level=level)
            steps = op("lod_tensor_to_array", X=x, RankTable=self._table)
        return self._argument(self._inputs, steps, _some_rows_of(x, ()))

    def static_input(self, x: Tensor) -> Tensor:
        """Return the rows or the sequences of `x` that belong to those still going."""
        return self.memory(x, need_reorder=True)

    def memory(
        self,
        init: Tensor | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: Any = "float32",
    ) -> Tensor:
        """Return a state that starts as `init`, or as a row of `shape` for each sequence."""
        body, table = self._open_body(), self._ranks()
        if init is None and shape is None:
            raise ValueError("memory needs init or shape")
        init = init if init is None else body.hoisted(init)
        with body.outside():
            if init is None:
                init = _filled_for(table, [-1, *(shape or ())], value, dtype, input_dim_idx=1)
            elif need_reorder:
                init = op("reorder_lod_tensor_by_rank", X=init, RankTable=table)
        assert init is not None
        return self._argument(self._firsts, init, _some_rows_of(init, (None,) * len(init.meta.lod)))

    def update_memory(self, ex_mem: Tensor, new_mem: Tensor) -> None:
        """Make `new_mem` the state's value at the next step."""
        self._update(ex_mem, new_mem)

    def _run(self, body: Body) -> list[Tensor]:
        table, count = self._ranks(), len(self._firsts)
        longest = op("max_sequence_len", RankTable=table)

        def iteration(index: Tensor, *carried: Tensor) -> list[Tensor]:
            steps = [layer(arrays.array_read)(x, index) for x in self._inputs.values()]
            states = [
                op("shrink_rnn_memory", X=x, I=index, RankTable=table) for x in carried[:count]
            ]
            found, states = self._step(body, steps, states)
            pairs = zip(carried[count:], found, strict=True)
            logs = [layer(arrays.array_write)(log, x, index) for log, x in pairs]
            return [index + 1 < longest, index + 1, *states, *logs]

        start = full((1,), 0, dtypes.int64)
        empty = [arrays.create_array(x.dtype) for x in self._outputs]
        firsts = map(assign, self._firsts.values())
        logs = loop(start < longest, [start, *firsts, *empty], iteration)[1 + count :]
        return [op("array_to_lod_tensor", X=log, RankTable=table) for log in logs]
