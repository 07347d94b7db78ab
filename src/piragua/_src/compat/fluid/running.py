"""Executors that take Paddle 1's feeds and give its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from piragua._src.compat.fluid.feeding import readers_of
from piragua._src.compat.fluid.modes import as_fetched
from piragua._src.compat.fluid.slots import QueueDataset
from piragua._src.core.meta import Meta
from piragua._src.core.trees import as_list, leaves
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.static import executor
from piragua._src.static.program import Program, default_main_program
from piragua._src.static.scopes import DenseTensor, Scope


class ExecutionStrategy:
    """Hints for Paddle's threads. Any attribute can be set, and none changes a result."""

    num_threads, num_iteration_per_drop_scope, use_cuda = 0, 100, False


class CompiledProgram(executor.CompiledProgram):
    """A Program to give to an Executor, which runs the batches of all places as one."""

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: Any = None,
        exec_strategy: Any = None,
        share_vars_from: Any = None,
        places: Any = None,
    ) -> CompiledProgram:
        """Take the hint to divide batches among places. Each op uses all cores anyway."""
        return self


def _joined(parts: Sequence[Any]) -> DenseTensor:
    """Return the batches of several places as one."""
    whole = DenseTensor()
    whole.set(np.concatenate([np.asarray(part) for part in parts]))
    if isinstance(parts[0], DenseTensor):
        levels = zip(*(part.recursive_sequence_lengths() for part in parts), strict=True)
        whole.set_recursive_sequence_lengths([np.concatenate(level) for level in levels])
    return whole


def _fitted(given: Any, declared: Meta) -> Any:
    """Convert between widths of integers or of floats, which Paddle 1 does not tell apart."""
    if not isinstance(given, (np.ndarray, DenseTensor)):
        return given
    found = given.dtype if isinstance(given, np.ndarray) else given.tensor.dtype.numpy
    if found == declared.dtype.numpy or found.kind != declared.dtype.kind:
        return given
    tensor = DenseTensor()
    tensor.set(np.asarray(given, declared.dtype.numpy))
    tensor.set_lod(given.lod() if isinstance(given, DenseTensor) else ())
    return tensor


def _in(program: Program, wanted: Any) -> Any:
    """Return what to fetch. A variable of another Program stands for its namesake in this one."""
    if isinstance(wanted, Symbolic) and wanted._value.block is not program.ir.block:
        return wanted if wanted._value in program._copies else wanted.name
    return wanted


class Executor(executor.Executor):
    """Runs Programs, and feeds them from their readers. Every result has at least one axis."""

    def run(  # type: ignore[override]
        self,
        program: Program | executor.CompiledProgram | None = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run `program` on `feed`, and return the values of `fetch_list`."""
        program = program._program if isinstance(program, executor.CompiledProgram) else program
        program = default_main_program() if program is None else program
        if isinstance(feed, (list, tuple)):
            feed = (
                feed[0] if len(feed) == 1 else {k: _joined([x[k] for x in feed]) for k in feed[0]}
            )
        if isinstance(program, Program) and isinstance(feed, Mapping | None):
            fetch_list = [_in(program, x) for x in leaves(as_list(fetch_list))]
            feed, inputs = dict(feed or {}), program.ir.inputs()
            for reader in readers_of(program):
                if reader._running is not None and reader.feed_list[0].name not in feed:
                    feed = reader.next_feed() | feed
            feed |= {name: _fitted(feed[name], inputs[name].meta) for name in feed.keys() & inputs}
        settings: dict[str, Any] = {
            "scope": scope,
            "return_numpy": return_numpy,
            "use_prune": use_prune,
        }
        found = [*map(as_fetched, super().run(program, feed, fetch_list, **settings))]
        return found if return_merged else [[x] for x in found]

    def train_from_dataset(
        self,
        program: Program | executor.CompiledProgram | None = None,
        dataset: QueueDataset | None = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Sequence[Tensor] | None = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
    ) -> None:
        """Run `program` on each batch, and print the values of `fetch_list` now and then."""
        if dataset is None:
            raise ValueError("train_from_dataset needs a dataset")
        for step, feed in enumerate(dataset.feeds(), 1):
            found = self.run(program, feed, fetch_list, scope=scope)
            if step % print_period == 0:
                for label, value in zip(fetch_info or (), found, strict=True):
                    print(label, value)


class ParallelExecutor:
    """An Executor for one Program, which runs the batches of all places as one."""

    device_count = 1

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: Any = None,
        exec_strategy: Any = None,
        build_strategy: Any = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        if num_trainers != 1:
            raise NotImplementedError("ParallelExecutor: num_trainers must be 1")
        self._executor = Executor("gpu" if use_cuda else "cpu")
        self._program, self._scope = main_program or default_main_program(), scope

    def run(
        self,
        fetch_list: Sequence[Tensor | str],
        feed: Any = None,
        feed_dict: Any = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Run the Program on `feed`, and return the values of `fetch_list`."""
        settings: dict[str, Any] = {"scope": self._scope, "return_numpy": return_numpy}
        return self._executor.run(self._program, feed or feed_dict, fetch_list, **settings)


def memory_optimize(input_program: Program, *args: Any, **kwargs: Any) -> None:
    """Take the hint to reuse memory, which every compiled Program does."""
