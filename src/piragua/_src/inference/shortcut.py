"""Runs of a predictor that go from its handles straight to a plan."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from piragua._src.dispatch import Array
from piragua._src.inference.engine import Version
from piragua._src.inference.exchange import Output
from piragua._src.inference.handle import Levels
from piragua._src.runtime.executable import Executable, Wiring
from piragua._src.runtime.lod import LodInterface
from piragua._src.runtime.segment import Variant

_FIRST_PLAN = Variant()


def _kinds(
    arrays: Sequence[Array], lods: Sequence[Levels | None], unread: Collection[int]
) -> list[object]:
    """Return the dtype, rank and levels of each input, or None where a plan cannot take it."""
    return [
        (x.dtype, x.ndim, lod and len(lod.offsets))
        if type(x) is np.ndarray
        and (x.flags.c_contiguous or number in unread)
        and (not lod or x.shape[:1] == lod.rows)
        else None
        for number, (x, lod) in enumerate(zip(arrays, lods, strict=False))
    ]


def _unread(wiring: Wiring) -> set[int]:
    return {wiring.operands[number] for number in wiring.segment.unread}


class Shortcut:
    """Repeats a run that has gone the long way, for inputs of the same dtypes, ranks and levels.

    The plan itself checks their sizes. Whatever it refuses goes the long way again.
    """

    def __init__(
        self,
        wiring: Wiring,
        lod: LodInterface | None,
        kinds: list[object],
        shapes: list[tuple[int, ...]] | None,
    ) -> None:
        self._wiring, self._kinds, self._shapes = wiring, kinds, shapes
        self._unread = _unread(wiring)
        self._has_offsets = lod.inputs if lod else ()
        # The numbers of each output's rows, and of its offsets.
        levels = lod.outputs if lod else [0] * len(wiring.outputs)
        offsets = iter(wiring.outputs[len(levels) :])
        self._sources = [
            (rows, list(itertools.islice(offsets, count)))
            for rows, count in zip(wiring.outputs, levels, strict=False)
        ]

    @staticmethod
    def of(
        version: Version,
        arrays: Sequence[Array],
        lods: Sequence[Levels | None],
        is_as_declared: bool,
    ) -> Shortcut | None:
        """Return the shortcut for the run that has just been made, if that was one host's plan."""
        run = version.run
        if not isinstance(run, Executable) or run.wiring is None or run.wiring.parameters:
            return None
        kinds = _kinds(arrays, lods, _unread(run.wiring))
        if run.wiring.segment.device is not None or None in kinds:
            return None
        # Other shapes might be due to another version.
        keeps_shapes = not is_as_declared or bool(version.conditions.results)
        shapes = [array.shape for array in arrays] if keeps_shapes else None
        return Shortcut(run.wiring, run.lod, kinds, shapes)

    def run(self, arrays: Sequence[Array], lods: Sequence[Levels | None]) -> list[Output] | None:
        """Return the outputs, if it can."""
        segment = self._wiring.segment
        plan = segment.plans.get(_FIRST_PLAN)
        if plan is None or _kinds(arrays, lods, self._unread) != self._kinds:
            return None
        if self._shapes is not None and [array.shape for array in arrays] != self._shapes:
            return None
        values = list(arrays)
        for lod in itertools.compress(lods, self._has_offsets):
            values += lod.offsets if lod else ()
        results = plan([*map(values.__getitem__, self._wiring.operands)], segment.threads)
        if results is None:
            return None
        values += results
        return [
            Output(values[rows], [*map(values.__getitem__, levels)])
            for rows, levels in self._sources
        ]
