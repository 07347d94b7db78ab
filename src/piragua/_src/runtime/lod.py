"""The ends of a compiled Program whose inputs or outputs have a LoD."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.core import gpu
from piragua._src.dispatch import Tensor, devices
from piragua._src.ops.lod import check_lod


class LodInterface(NamedTuple):
    """How many levels of each input and output the Program has as vectors of offsets.

    Those follow its other inputs and outputs, in the same order and the outermost first.
    """

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def split(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return the Program's inputs."""
        if len(inputs) != len(self.inputs):
            raise ValueError(f"the program takes {len(self.inputs)} inputs, not {len(inputs)}")
        rows, offsets = list(inputs), list[Tensor]()
        for number, (x, levels) in enumerate(zip(inputs, self.inputs, strict=True)):
            if not levels:
                continue
            if len(x.meta.lod) != levels:
                counts = f"{levels} levels of LoD, not {len(x.meta.lod)}"
                raise ValueError(f"input {number} must have {counts}")
            check_lod(x.meta)
            offsets += [devices.free(np.array(level, np.int64)) for level in x.meta.lod]
            rows[number] = _relabelled(x, ())
        return rows + offsets

    def join(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Return the outputs, given the Program's."""
        rest = results[len(self.outputs) :]
        offsets = (tuple(gpu.to_host(level._array).tolist()) for level in rest)
        return [
            _relabelled(x, tuple(itertools.islice(offsets, levels))) if levels else x
            for x, levels in zip(results, self.outputs, strict=False)
        ]


def _relabelled(x: Tensor, lod: tuple[tuple[int, ...], ...]) -> Tensor:
    alias = x._alias()
    alias.meta = x.meta._replace(lod=lod)
    return alias
