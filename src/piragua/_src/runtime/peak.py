"""Measures the fastest that generated code can multiply, and move memory, on this machine."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any

from piragua._src.codegen import pool
from piragua._src.codegen.flow import loop
from piragua._src.codegen.language import fma
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import float32
from piragua._src.kernels.cpu.schedule import CpuSchedule
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View
from piragua._src.runtime.planning import make_plan

_TRIPS, _UNITS = 4096, 32
_UNIT = 1024  # the elements that a unit of work writes
_TRIES = 40  # short ones, so that some have the cores to themselves


def _multiply(work: Work, out: Pointer, width: int, chains: int) -> None:
    lanes = Lanes.full(width)
    for unit in loop(work.start, work.stop):
        place = out + unit * _UNIT
        factor = place.load(lanes)
        sums = [Local((place + n * width).load(lanes)) for n in range(chains)]
        for _ in loop(0, _TRIPS):
            for total in sums:
                total.value = fma(factor, factor, total.value)
        for n, total in enumerate(sums):
            (place + n * width).store(total.value, lanes)


def _move(work: Work, source: Pointer | None, out: Pointer, width: int) -> None:
    """Copy, or with no source write zeros."""
    lanes = Lanes.full(width)
    for start in loop(work.start * _UNIT, work.stop * _UNIT, 4 * width):
        for at in (start + n * width for n in range(4)):
            (out + at).store(0.0 if source is None else (source + at).load(lanes), lanes)


def _least_seconds(schedule: Schedule) -> float:
    """Return the best time of the last launch."""
    plan = make_plan(schedule, [], [], {}, [])
    tries: list[Counter[Any]] = [Counter() for _ in range(_TRIES)]
    for times in tries:
        plan([], pool.shared().threads(schedule.threads), times)
    return min(times[plan, len(schedule.launches) - 1] for times in tries)


@functools.cache
def flops_per_second(target: Target, threads: int) -> float:
    """Return the rate of float32 multiply-adds in registers, each counted as two."""
    schedule, out = (
        CpuSchedule(target, threads),
        View.new(float32, (threads * _UNITS * _UNIT,)).base,
    )
    width, chains, units = target.lanes(float32), target.registers * 3 // 4, threads * _UNITS
    schedule.launch(_move, None, out, width, units=units, cycles=0)
    schedule.launch(_multiply, out, width, chains, units=units, cycles=units * _TRIPS * chains)
    return 2 * width * chains * _TRIPS * units / _least_seconds(schedule)


@functools.cache
def bytes_per_second(target: Target, threads: int, count: int) -> float:
    """Return the rate of a copy that reads and writes about `count` bytes in all."""
    schedule, units = CpuSchedule(target, threads), max(count // (8 * _UNIT), 1)
    a, b = (View.new(float32, (units * _UNIT,)).base for _ in range(2))
    for source, out in ((None, a), (a, b)):
        schedule.launch(_move, source, out, target.lanes(float32), units=units, cycles=units * 256)
    return 8 * _UNIT * units / _least_seconds(schedule)
