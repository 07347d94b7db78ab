"""Plans that copy between any two arrays. Lengths and strides are data, so a few serve all."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.codegen import target
from piragua._src.core import cores, sizes
from piragua._src.core.dtypes import DType, int16, int32, int64, uint8
from piragua._src.dispatch import Array, Ints
from piragua._src.kernels.cpu import interleaving
from piragua._src.kernels.cpu.schedule import CpuSchedule
from piragua._src.kernels.views import Address, Storage, View, coalesced
from piragua._src.runtime.plan import Plan
from piragua._src.runtime.planning import make_plan

_BITS = {dtype.itemsize: dtype for dtype in (uint8, int16, int32, int64)}
_MAX_KNOWN_LENGTH = 8  # so short a row is worth code of its own
_MAX_KNOWN_STRIDE = 4  # such elements are moved by shuffles
_TYPICAL = 256


class _Form(NamedTuple):
    """What a plan is specialised on. It reads each None, in order, from its last input."""

    dtype: DType
    shape: tuple[int | None, ...]
    source_strides: tuple[int | None, ...]
    result_strides: tuple[int | None, ...]


def copy(source: Array, result: Array) -> bool:
    """Copy between arrays of one shape and dtype that do not overlap. Tell whether a plan could."""
    found = _bound(result.itemsize, result.shape, source.strides, result.strides)
    if found is None or not (source.flags.aligned and result.flags.aligned):
        return False
    plan, numbers = found
    first = (0,) * result.ndim + (...,)  # a plan needs only the address
    return plan([source[first], result[first], numbers], None) is not None


def join(parts: Sequence[Array], result: Array) -> bool:
    """Put matrices of one dtype side by side in a dense one. Tell whether a plan could."""
    size = result.itemsize
    if result.dtype.hasobject or (plan := _joining_plan(size)) is None:
        return False
    if not all(x.flags.aligned and (x.strides[1] == size or x.shape[1] < 2) for x in parts):
        return False
    table = np.array([(x.ctypes.data, x.strides[0], x.shape[1]) for x in parts], np.int64)
    return plan([table, result], None) is not None


@functools.cache
def _joining_plan(itemsize: int) -> Plan | None:
    machine = target.host()
    if machine is None or itemsize not in _BITS:
        return None
    symbols: dict[sizes.Symbol, int] = {}

    def length(number: int, axis: int) -> sizes.Size:
        symbol = sizes.Symbol(is_length=True, typical=_TYPICAL)
        symbol.index, symbols[symbol] = axis, number
        return sizes.of_symbol(symbol)

    table = View.new(int64, (length(0, 0), 3))
    result = View.new(_BITS[itemsize], (length(1, 0), length(1, 1)))
    schedule = CpuSchedule(machine, cores.get_num_threads())
    interleaving.join_rows(schedule, table, result)
    return make_plan(schedule, [table, result], [], symbols, [])


@functools.lru_cache(maxsize=1024)
def _bound(itemsize: int, shape: Ints, *strides: Ints) -> tuple[Plan, Array] | None:
    """Return the plan for arrays with these strides in bytes, and the numbers that it reads."""
    machine = target.host()
    if machine is None or itemsize not in _BITS or any(n % itemsize for x in strides for n in x):
        return None
    base = Address(Storage(_BITS[itemsize], 0))
    views: list[View] = [View(base, shape, tuple(n // itemsize for n in x)) for x in strides]
    source, result = coalesced([view.transposed(views[1].order()) for view in views])
    numbers: list[sizes.Size] = []

    def general(given: sizes.Shape, most: int) -> tuple[int | None, ...]:
        form = tuple(int(n) if abs(int(n)) <= most else None for n in given)
        numbers.extend(n for n, known in zip(given, form, strict=True) if known is None)
        return form

    lengths = general(result.shape, _MAX_KNOWN_LENGTH)
    steps = [general(view.strides, _MAX_KNOWN_STRIDE) for view in (source, result)]
    form = _Form(base.dtype, lengths, *steps)
    return _plan(form, machine), np.array(numbers, np.int64)


@functools.lru_cache(maxsize=256)
def _plan(form: _Form, machine: target.Target) -> Plan:
    symbols: dict[sizes.Symbol, int] = {}

    def read() -> sizes.Size:
        symbol = sizes.Symbol(is_length=False, typical=_TYPICAL)
        symbol.index, symbols[symbol] = len(symbols), 2
        return sizes.of_symbol(symbol)

    shape, *strides = (tuple(read() if n is None else n for n in given) for given in form[1:])
    ends = [View.new(form.dtype, ()) for _ in strides]
    schedule = CpuSchedule(machine, cores.get_num_threads())
    schedule.copy(*(View(end.base, shape, x) for end, x in zip(ends, strides, strict=True)))
    return make_plan(schedule, [*ends, View.new(int64, (len(symbols),))], [], symbols, [])
