"""`jit`: the one way from eager code to generated code.

It serves a large op, a fused function and an optimizer's step. The compiler is written in ops, so
it lies above this package. It is loaded by name when a call first needs it, and a script with only
small tensors never pays for that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

from piragua._src.core import debugging, gpu
from piragua._src.core.meta import Meta
from piragua._src.dispatch import cache, devices
from piragua._src.dispatch.primitive import Primitive, Workload
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Array, Tensor

# The device of each tensor of a call, or None if all are on the host.
Placement: TypeAlias = "tuple[int | None, ...] | None"
GeneratedKernel: TypeAlias = "Callable[..., Array | None]"  # None leaves a call to the reference
# What a call with bad arguments raises. The compiler's own errors can be of the same types.
CALL_ERRORS = TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError
_UNBOUND = object()


class Jit(NamedTuple):
    """A pure function whose arguments, by position, are tensors and hashable settings.

    It returns a tensor or a tuple of them. Sizes and float settings are arguments of its code at
    run time, so new ones compile nothing.
    """

    function: Callable[..., Any]
    fixed: tuple[str, ...]  # the arguments whose shapes the code is specialised on
    donate: int  # so many of the first results may be written over the first arguments

    def __call__(self, *args: Any) -> Any:
        """Return what the function does. Errors in the arguments come from the function itself."""
        if state.modes or not state.tuned:
            if state.tracer is not None or not state.tuned:
                return self.function(*args)
            if state.checker is not None and state.checker.is_looking:
                return state.checker.step(self.function.__name__, self.__call__, *args)
        tensors, parts = [], []
        for x in args:
            if isinstance(x, Tensor):
                tensors.append(x)
                x = x.meta
            parts.append(x)
        described = tuple(parts)
        placement = _placement(tensors) if gpu.loaded else None
        key = self, described, placement, state.amp
        try:
            bound = cache.entries.get(key, _UNBOUND)
        except TypeError:  # a setting cannot be a key, so the function must judge it
            return self.function(*args)
        try:
            if bound is _UNBOUND:
                bound = cache.store(key, compiler().bind(self, described, placement))
            if bound is not None:
                watcher = state.watcher
                return bound(*tensors) if watcher is None else watcher.call(bound, tensors)
        except CALL_ERRORS as error:
            if self.donate and bound is not _UNBOUND:
                raise  # some arguments may have been written over
            failure = error
        else:
            return self.function(*args)
        results = self.function(*args)
        debugging.report_fallback(self.function.__name__, failure)
        cache.store(key, None)
        return results


def jit(function: Callable[..., Any], *, fixed: Sequence[str] = (), donate: int = 0) -> Jit:
    """Return `function`, to be run as one compiled step. `Jit` says what the options mean."""
    return Jit(function, tuple(fixed), donate)


class Batch(Protocol):
    """Updates that will run in one native call."""

    def add(self, step: Any, arrays: Sequence[Array]) -> None:
        """Append what `Compiler.step` gave, for arrays of the same forms."""

    def run(self) -> None:
        """Make the updates."""


class Compiler(Protocol):
    """The module `compiler.eager`."""

    def bind(
        self, jitted: Jit, args: tuple[Hashable, ...], placement: Placement
    ) -> Callable[..., Any] | None:
        """Return what runs calls on tensors with the Metas in `args`, if generated code can."""

    def kernel(self, op: Primitive, workload: Workload) -> GeneratedKernel | None:
        """Return what computes one op from the arrays of its operands, if generated code can."""

    def step(
        self, jitted: Jit, arrays: Sequence[Array], settings: tuple[Any, ...], ignores_shape: bool
    ) -> object | None:
        """Return an `updates.Update` as a part of a batch, if it can be one."""

    def new_batch(self) -> Batch:
        """Return an empty batch."""


@functools.cache
def compiler() -> Compiler:
    """Return the compiler, which is loaded now if it has not been."""
    from piragua._src.codegen import machine

    return cast(Compiler, machine.imported("piragua._src.compiler.eager"))


def _placement(tensors: Sequence[Tensor]) -> Placement:
    found = tuple(map(devices.device_of, tensors))
    return found if any(device is not None for device in found) else None


def generated_kernel(
    op: Primitive, args: tuple[Any, ...], result: Meta, device: int | None
) -> GeneratedKernel | None:
    """Return a kernel for a call with these Metas and attributes, if the op says that it pays."""
    if op.payoff is None:
        return None
    names = *op.operand_names, *op.attribute_names
    workload = Workload(dict(zip(names, args, strict=True)), result, device)
    if not op.payoff.pays(workload):
        return None
    if op.payoff.kernel is not None:
        return functools.partial(op.payoff.kernel, workload)
    try:
        return compiler().kernel(op, workload)
    except CALL_ERRORS as error:  # the meta rule has passed the arguments
        debugging.report_fallback(op.label, error)
        return None
