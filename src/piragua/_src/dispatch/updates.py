"""Many calls of `jit` functions that write over their first arguments, as one native call.

An optimizer's step is such a list, with an update or two for each parameter.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from piragua._src.core import gpu
from piragua._src.dispatch import cache, devices
from piragua._src.dispatch.jit import CALL_ERRORS, Batch, Jit, compiler
from piragua._src.dispatch.mutation import note_write, overwrite
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Array, Tensor

_array_of = operator.attrgetter("_array")
_form_of = operator.attrgetter("shape", "strides", "dtype", "flags.writeable")
_UNBOUND = object()


class Update(NamedTuple):
    """A call whose results, one for each argument that `jitted` donates, replace those.

    With `ignores_shape`, it would do the same if its tensors of the largest shape were vectors.
    One Program then serves all shapes.
    """

    jitted: Jit
    tensors: Sequence[Tensor]
    settings: tuple[Hashable, ...] = ()
    ignores_shape: bool = True


def apply_updates(updates: Iterable[Update], is_compiled: bool, is_update: bool = True) -> None:
    """Make the updates in order, off the tape. `is_update` is that of `overwrite`.

    If they are to be compiled, all that one plan can do on the host share a native call.
    """
    is_native = is_compiled and state.tracer is None and state.tuned and state.amp is None
    is_native = is_native and state.checker is None
    batch: Batch | None = None
    for update in updates:
        step, arrays = _step_of(update) if is_native else (None, [])
        if step is None:
            if batch is not None:
                batch.run()
            batch = None
            _apply_alone(update, is_compiled and is_update, is_update)
            continue
        for target in update.tensors[: update.jitted.donate]:
            note_write(target, is_update)
        batch = batch or compiler().new_batch()
        batch.add(step, arrays)
    if batch is not None:
        batch.run()


def _step_of(update: Update) -> tuple[object, list[Array]]:
    jitted, tensors, settings, ignores_shape = update
    if gpu.loaded and not devices.are_on_host(tensors):
        return None, []
    arrays = [*map(_array_of, tensors)]
    try:
        key = jitted, settings, ignores_shape, *map(_form_of, arrays)
        step = cache.entries.get(key, _UNBOUND)
    except (AttributeError, TypeError):  # a tensor is not dense, or a setting cannot be a key
        return None, []
    if step is _UNBOUND:
        try:
            step = compiler().step(jitted, arrays, settings, ignores_shape)
        except CALL_ERRORS:  # the call by itself tells whether its arguments are at fault
            step = None
        cache.store(key, step)
    return step, arrays


def _apply_alone(update: Update, may_donate: bool, is_update: bool) -> None:
    function = update.jitted if may_donate else update.jitted.function
    results = function(*update.tensors, *update.settings)
    for target, result in zip(update.tensors, results, strict=False):
        if state.tracer is None and result._array is target._array:
            note_write(target, is_update)
        elif result is not target:
            overwrite(target, result, is_update=is_update)
