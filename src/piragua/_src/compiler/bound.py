"""A traced function, bound to the Metas and the settings of its calls."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from piragua._src.compiler.traces import Flags, JitProgram
from piragua._src.core import gpu
from piragua._src.core.errors import RangeError
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, cache, devices, keepers, wrap
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import AccumulatingNode, Saved, edge_of, freed_error
from piragua._src.dispatch.tensor import fresh
from piragua._src.runtime import batches

Entry: TypeAlias = "Callable[..., list[Array] | None]"  # None leaves a call to the interpreter
BoundGradient: TypeAlias = "tuple[Bound, list[int], list[int]]"  # as `traces.Gradient`
_array_of = operator.attrgetter("_array")
_strides_of = operator.attrgetter("strides")
_stops_gradient = operator.attrgetter("stop_gradient")


class Bound:
    """Runs a trace on tensors with certain Metas. `constants` are its last inputs.

    Each call tells `owner`, the cache's entry for the trace, that it is still in use.
    """

    def __init__(
        self,
        trace: JitProgram,
        constants: Sequence[Array],
        is_on_host: bool,
        owner: cache.Costly,
        is_single: bool = False,
    ) -> None:
        self.trace = trace
        self._arrays, self._owner = constants, owner
        self._is_on_host, self._is_single = is_on_host, is_single
        self._constants = [devices.freed(wrap(array)) for array in constants]
        # The strides of the latest call, and their entry.
        self._latest: tuple[list[tuple[int, ...]], Entry] | None = None
        self._result_metas: list[Meta] = []
        self._gradients: dict[tuple[Flags, Flags, Flags], BoundGradient] = {}

    def kernel(self, *arrays: Array) -> Array | None:
        """Return the result of a single op."""
        try:
            results = self._run(arrays)
        except RangeError:  # the reference kernel words it without the Program
            return None
        return None if results is None else results[0]

    def gpu_kernel(self, *arrays: Array) -> Array:
        """Return the result of a single op on a GPU."""
        self._owner.was_used = True
        with using(tuned=False):  # or an op that has no plan would come back here
            return self._run_on_tensors(*arrays, *self._arrays)[0]

    def call(self, *tensors: Tensor) -> Any:
        """Return what the function does, on the tape if its arguments are."""
        results = self.results(tensors)
        return results[0] if self._is_single else tuple(results)

    def results(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return what `call` does, as a list."""
        trace, results = self.trace, None
        if self._is_on_host and trace.gives_new_memory and state.profiler is None:
            if not state.grad_enabled or all(map(_stops_gradient, tensors)):
                results = self._off_tape(tensors)
            elif trace.rematerialisation and (results := self._off_tape(tensors)):
                _JitNode(self, tensors, results)
        if results is None:
            self._owner.was_used = True
            return trace.runner(*tensors, *self._constants)
        return results

    def update(self, *tensors: Tensor) -> Sequence[Tensor]:
        """Return the function's results off the tape. Some may be written over its arguments."""
        for x in tensors[: self.trace.donate]:
            if not gpu.is_writeable(x._array):
                x._array, x._version, x._is_strided = x._array.copy(), None, False
            keepers.warn(x._version, is_update=True)
        self._owner.was_used = True
        results = self._off_tape(tensors) if self._is_on_host else None
        return results or self.trace.executable(*tensors, *self._constants)

    def step(self, arrays: Sequence[Array]) -> batches.UpdateStep | None:
        """Return what does `update` in a batch, for arrays of these shapes and strides."""
        return batches.step_of(self.trace.executable, arrays, self._arrays)

    def gradient(self, seeded: Flags, wanted: Flags, added: Flags) -> BoundGradient:
        """Return what `JitProgram.gradient` does, bound. It holds the constants that it reads."""
        found = self._gradients.get((seeded, wanted, added))
        if found is None:
            count, rest = len(wanted), (False,) * len(self._arrays)
            trace, reads, targets = self.trace.gradient(seeded, wanted + rest, added + rest)
            constants = [self._arrays[number - count] for number in reads if number >= count]
            bound = Bound(trace, constants, self._is_on_host, self._owner)
            found = bound, [number for number in reads if number < count], targets
            self._gradients[seeded, wanted, added] = found
        return found

    def _off_tape(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        results = self._run([*map(_array_of, tensors)])
        if results is None:
            return None
        metas = self._result_metas
        if not metas or not self.trace.has_fixed_shapes:
            metas = self._result_metas = [wrap(array).meta for array in results]
        return [*map(fresh, results, metas)]

    def _run(self, arrays: Sequence[Array]) -> list[Array] | None:
        strides, latest = [*map(_strides_of, arrays)], self._latest
        if latest is None or latest[0] != strides:
            latest = self._latest = strides, self._entry(arrays, strides)
        self._owner.was_used = True
        return latest[1](*arrays, *self._arrays)

    def _entry(self, arrays: Sequence[Array], strides: list[tuple[int, ...]]) -> Entry:
        key = self, *strides
        entry: Entry | None = cache.entries.get(key)
        if entry is None:
            native = self.trace.executable.bind([*arrays, *self._arrays])
            entry = cache.store(key, native or self._run_on_tensors)
        return entry

    def _run_on_tensors(self, *arrays: Array) -> list[Array]:
        """Run a Program that is more than one native call."""
        operands = [wrap(array) for array in arrays[: len(arrays) - len(self._arrays)]]
        for x in () if self._is_on_host else operands:
            x._is_free = devices.device_of(x) is None  # as a random key is
        return [x._array for x in self.trace.executable(*operands, *self._constants)]


class _JitNode(AccumulatingNode):
    """A call that keeps only its inputs. Its gradient, of any order, is another such call."""

    __slots__ = ("bound", "saved", "unspent", "used")
    takes_none = True

    def __init__(self, bound: Bound, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        assert bound.trace.rematerialisation is not None
        reached, used, frozen = bound.trace.rematerialisation
        edges = [edge_of(x) if is_used else None for x, is_used in zip(inputs, used, strict=False)]
        super().__init__(edges, [result.meta for result in results])
        self.bound = bound
        self.saved = [*map(Saved, inputs, frozen)]
        # Each result can be walked from once, as if it came from an op of its own.
        self.unspent: set[int] = set()
        self.used: Sequence[int] = ()  # by the latest walk
        for index, result in enumerate(results):
            if any(itertools.compress(edges, reached[index])):
                result.stop_gradient, result._edge = False, (self, index)
                self.unspent.add(index)

    def name(self) -> str:
        """Return a name such as `LinearGradNode`."""
        return f"{self.bound.trace.label.title().replace('_', '')}GradNode"

    def pull_onto(
        self, grads: Sequence[Tensor], wanted: Sequence[bool], totals: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """Run the gradient's Program, on the tape if the walk is."""
        label = self.bound.trace.label
        self.used = [index for index, grad in enumerate(grads) if grad is not None]
        if not self.unspent.issuperset(self.used):
            raise freed_error(label)
        seeded = tuple([grad is not None for grad in grads])
        added = tuple([total is not None for total in totals])
        gradient, reads, targets = self.bound.gradient(seeded, tuple(wanted), added)
        pulled: list[Tensor | None] = [None] * len(wanted)
        if targets:
            tensors = [x for x in (*grads, *totals) if x is not None]
            tensors += [self.saved[number].read(label) for number in reads]
            for number, grad in zip(targets, gradient.results(tensors), strict=True):
                pulled[number] = grad
        return pulled

    def release(self) -> None:
        """Drop the inputs, once no result can be walked from."""
        self.unspent.difference_update(self.used)
        if not self.unspent:
            self.saved = []
