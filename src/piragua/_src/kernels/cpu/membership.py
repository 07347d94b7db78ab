"""The kernels of `isin`: a hash table of the listed numbers, with linear probing.

An empty slot holds the first listed number, so that no key is reserved.
"""

from __future__ import annotations

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, vectors, while_
from piragua._src.codegen.language import Expr, Index, where
from piragua._src.codegen.memory import Local
from piragua._src.core import sizes
from piragua._src.core.dtypes import int64, widened
from piragua._src.kernels.cpu.ordering import integer_like, require_int32, sort_keys
from piragua._src.kernels.cpu.units import piece_count, row_pieces
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, coalesced

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # 2**64 divided by the golden ratio, as an int64
_SPARE_SLOTS = 4096  # with these, a short list hardly has a collision


def is_among(schedule: Schedule, x: View, listed: View, result: View) -> None:
    """Write whether the vector `listed` holds each element of `x`."""
    slots = 3 * listed.shape[0] + _SPARE_SLOTS
    require_int32(slots)
    table = View.new(integer_like(x.dtype), (slots,))
    filler = View.new(table.dtype, ())
    schedule.launch(_hash_all, listed, table, filler, units=1, cycles=8 * slots)
    x, result = coalesced([x, result])
    args = x.with_shape(result.shape), table, filler, result
    cycles = 6 * sizes.product(result.shape)
    schedule.launch(_look_up, *args, units=piece_count(result.shape), cycles=cycles)


def _first_slot(keys: Expr, table: MemRef) -> Expr:
    mixed = keys.astype(int64) * _GOLDEN
    mixed = (mixed ^ language.shifted_down(mixed, 32)) * _GOLDEN
    return language.shifted_down(mixed, 32) * table.shape[0] >> 32


def _next_slot(slot: Expr, table: MemRef) -> Expr:
    return where(slot + 1 == table.shape[0], 0, slot + 1)


def _key_of(listed: MemRef, number: Index) -> Expr:
    return sort_keys(listed.at(number).load())


def _hash_all(work: Work, listed: MemRef, table: MemRef, filler: MemRef) -> None:
    filler.base.store(empty := _key_of(listed, 0))
    for offset, lanes in vectors(table.shape[0], language.current().target.lanes(table.dtype)):
        table.at(offset).store(empty, lanes)
    for number in loop(1, listed.shape[0]):
        key = _key_of(listed, number)
        slot = Local(_first_slot(key, table))
        with while_(lambda: _is_other(table.base[slot.value], key, empty)):  # noqa: B023
            slot.value = _next_slot(slot.value, table)
        table.base[slot.value] = key


def _is_other(held: Expr, key: Expr, empty: Expr) -> Expr:
    return (held != key) & (held != empty)


def _look_up(work: Work, x: MemRef, table: MemRef, filler: MemRef, result: MemRef) -> None:
    width, empty = language.current().target.lanes(table.dtype), filler.base.load()
    for index, left, count in row_pieces(work, result.shape):
        for column, lanes in vectors(count, width, result.shape[-1] % width):
            values = x.at(*index, left + column).load(lanes, x.strides[-1])
            keys = sort_keys(values)
            slots = Local(_first_slot(keys, table))
            held = Local(table.base.gather(slots.value))
            with while_(lambda: language.any_lane(_is_other(held.value, keys, empty))):  # noqa: B023
                goes_on = _is_other(held.value, keys, empty)
                slots.value = where(goes_on, _next_slot(slots.value, table), slots.value)
                held.value = table.base.gather(slots.value)
            wide = values.astype(widened(x.dtype))
            is_found = (held.value == keys) & (wide == wide)
            result.at(*index, left + column).store(is_found, lanes, result.strides[-1])
