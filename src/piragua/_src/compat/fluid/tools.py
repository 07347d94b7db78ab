"""Small helpers that scripts take from `paddle.fluid`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from piragua._src.compat.fluid.calling import per_axis
from piragua._src.dispatch import Tensor
from piragua._src.distributed.environment import ParallelEnv, init_parallel_env
from piragua._src.profiler.profiler import Profiler
from piragua._src.static.program import Program, default_main_program

signature_safe_contextmanager = contextlib.contextmanager
_profilers: list[Profiler] = []


def convert_to_list(value: Any, n: int, name: str, dtype: Any = int) -> list[Any]:
    """Return a list of `n` settings, given that or one for all."""
    found = list(per_axis(value, n))
    if len(found) != n:
        raise ValueError(f"{name} must have {n} items, not {len(found)}")
    return found


def _get_var(name: str, program: Program | None = None) -> Tensor:
    return (program or default_main_program()).find(name)


def wrap_decorator(decorator_func: Callable[..., Any]) -> Callable[..., Any]:
    """Return a decorator whose results keep the name and the signature of what it decorates."""
    return lambda function: functools.wraps(function)(decorator_func(function))


def prepare_context(strategy: Any = None) -> Any:
    """Join the other trainers, if there are any, and return what `DataParallel` takes."""
    if ParallelEnv().nranks > 1:
        init_parallel_env()
    return strategy


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Begin to time ops."""
    if not _profilers:
        _profilers.append(Profiler(on_trace_ready=lambda _: None))
        _profilers[0].start()


def reset_profiler() -> None:
    """Forget the times so far."""
    if _profilers:
        _profilers.pop().stop()
        start_profiler("All")


def stop_profiler(sorted_key: str | None = None, profile_path: str | None = None) -> None:
    """Print the times, by their totals, and write a trace in Chrome's format to `profile_path`."""
    if _profilers:
        timed = _profilers.pop()
        timed.stop()
        timed.summary()
        if profile_path:
            timed.export(profile_path)


@contextlib.contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: str | None = None,
    tracer_option: str = "Default",
) -> Iterator[None]:
    """Time the ops of a block."""
    start_profiler(state)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)
