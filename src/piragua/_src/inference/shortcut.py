"""Runs of a predictor that go from its handles straight to a plan."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import cast

from piragua._src.dispatch import Array
from piragua._src.inference.engine import Version
from piragua._src.inference.handle import Handle
from piragua._src.runtime.executable import Executable, Wiring
from piragua._src.runtime.lod import LodInterface
from piragua._src.runtime.segment import Variant

_FIRST_PLAN = Variant()


class Shortcut:
    """Repeats a run that has gone the long way, for inputs of the same dtypes, ranks and levels.

    The plan itself checks their sizes. Whatever it refuses goes the long way again.
    """

    def __init__(
        self,
        wiring: Wiring,
        lod: LodInterface | None,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
        keeps_shapes: bool,
    ) -> None:
        self._wiring, self._inputs, self._outputs = wiring, inputs, outputs
        self._kinds = [*map(Handle._kind, inputs)]
        self._shapes = self._present_shapes() if keeps_shapes else None
        self._with_offsets = list(itertools.compress(inputs, lod.inputs)) if lod else []
        # The numbers of each output's rows, and of its offsets.
        offsets = iter(wiring.outputs[len(outputs) :])
        levels = lod.outputs if lod else [0] * len(outputs)
        self._sources = [
            (rows, list(itertools.islice(offsets, count)))
            for rows, count in zip(wiring.outputs, levels, strict=False)
        ]

    @staticmethod
    def of(
        version: Version, inputs: Sequence[Handle], outputs: Sequence[Handle], is_as_declared: bool
    ) -> Shortcut | None:
        """Return the shortcut for the run that has just been made, if that was one host's plan."""
        run = version.run
        if not isinstance(run, Executable) or run.wiring is None or run.wiring.parameters:
            return None
        if run.wiring.segment.device is not None or None in map(Handle._kind, inputs):
            return None
        # Other shapes might be due to another version.
        keeps_shapes = not is_as_declared or bool(version.conditions.results)
        return Shortcut(run.wiring, run.lod, inputs, outputs, keeps_shapes)

    def _arrays(self) -> list[Array]:
        return cast("list[Array]", [handle._array for handle in self._inputs])

    def _present_shapes(self) -> list[tuple[int, ...]]:
        return [array.shape for array in self._arrays()]

    def run(self) -> bool:
        """Fill the output handles, or else tell that it cannot."""
        segment = self._wiring.segment
        plan = segment.plans.get(_FIRST_PLAN)
        if plan is None or [*map(Handle._kind, self._inputs)] != self._kinds:
            return False
        if self._shapes is not None and self._present_shapes() != self._shapes:
            return False
        values = self._arrays()
        for handle in self._with_offsets:
            values += handle._offsets
        results = plan([*map(values.__getitem__, self._wiring.operands)], segment.threads)
        if results is None:
            return False
        values += results
        for handle, (rows, levels) in zip(self._outputs, self._sources, strict=True):
            handle._array, handle._shape = values[rows], values[rows].shape
            handle._offsets = [*map(values.__getitem__, levels)]
        return True
