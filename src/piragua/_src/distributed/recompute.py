"""Trades time for memory: what the tape would keep of a function is computed again in backward."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from piragua._src.core.errors import require, require_count
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Saved
from piragua._src.distributed.streams import get_rng_state_tracker
from piragua._src.ops.generator import get_rng_state, set_rng_state


class _Gap:
    """Stands for a tensor on the tape. What is computed again lives as long as this does."""

    tensor: Tensor | None = None


@contextlib.contextmanager
def switch_rng_state_tracker(rng_state: Any, tracker: Mapping[str, Any]) -> Iterator[None]:
    """Draw from earlier states of the global and the named streams, for the length of a block."""
    streams = get_rng_state_tracker()
    before = get_rng_state(), streams.get_states_tracker()
    set_rng_state(rng_state)
    streams.set_states_tracker(tracker)
    try:
        yield
    finally:
        set_rng_state(before[0])
        streams.set_states_tracker(before[1])


def recompute(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool = True,
    preserve_rng_state: bool = True,
    offload_indices: Any = None,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, keeping only the arguments for its gradient.

    In a Program it is a plain call.
    """
    is_on_host = devices.current() is None
    require(is_on_host or not offload_indices, "offload_indices", offload_indices, "None on a GPU")
    if state.tracer is not None or not state.grad_enabled:
        return function(*args, **kwargs)
    saved = tree_map(lambda x: Saved(x) if isinstance(x, Tensor) else x, (args, kwargs))
    amp, draws = state.amp, (get_rng_state(), get_rng_state_tracker().get_states_tracker())
    gaps: list[tuple[weakref.ref[_Gap], Any]] = []

    def pack(x: Tensor) -> _Gap:
        gap = _Gap()
        gaps.append((weakref.ref(gap), x.meta[:2]))
        return gap

    def unpack(gap: _Gap) -> Tensor | None:
        if gap.tensor is None:
            found = repeated()
            if [x.meta[:2] for x in found] != [form for _, form in gaps]:
                raise RuntimeError("recompute: the function did something else the second time")
            for (reference, _), x in zip(gaps, found, strict=True):
                if live := reference():
                    live.tensor = x
        return gap.tensor

    def repeated() -> list[Tensor]:
        found: list[Tensor] = []

        def note(x: Tensor) -> Tensor:
            found.append(x)
            return x

        same = switch_rng_state_tracker(*draws) if preserve_rng_state else contextlib.nullcontext()
        given, named = tree_map(lambda x: x.read("recompute") if type(x) is Saved else x, saved)
        with same, using(grad_enabled=True, amp=amp, saved_hooks=(note, lambda x: x)):
            function(*given, **named)
        return found

    with using(saved_hooks=(pack, unpack)):
        return function(*args, **kwargs)


def recompute_sequential(
    ctx: Mapping[str, Any], functions: Iterable[Callable[..., Any]], *args: Any, **kwargs: Any
) -> Any:
    """Call `functions` in turn, in `ctx["segments"]` runs. All but the last are recomputed."""
    steps, segments = list(functions), require_count("segments", ctx.get("segments", 1))
    length, (x,) = len(steps) // segments, args

    def run(part: slice, x: Any) -> Any:
        for step in steps[part]:
            x = step(x)
        return x

    kwargs["preserve_rng_state"] = ctx.get("preserve_rng_state", True)
    for number in range(segments - 1):
        x = recompute(run, slice(number * length, (number + 1) * length), x, **kwargs)
    return run(slice((segments - 1) * length, None), x)
