"""Panels of a weight that is held as codes and scales, and is widened as it is used."""

from __future__ import annotations

import dataclasses
import math
from typing import Generic, NamedTuple

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, spans, unravel
from piragua._src.codegen.language import Expr, Index, known, minimum
from piragua._src.codegen.memory import Lanes, Pointer
from piragua._src.core.dtypes import bfloat16, float16, float32
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.dispatch import Array
from piragua._src.kernels.constants import MIN_GROUP, Constant, per_code
from piragua._src.kernels.cpu.encodings import Encoding, Plain, encoding_for
from piragua._src.kernels.cpu.packing import PanelReader, as_panels
from piragua._src.kernels.schedule import Work
from piragua._src.kernels.views import Base, Length, MemRef, View


@dataclasses.dataclass(frozen=True)
class PackedCodes(Generic[Base, Length]):
    """Panels in low precision. A tile may be as wide as several of them."""

    panels: View[Base, Length]  # [*batch, panels, K / encoding.steps, width]
    scales: View[Base, Length] | None = None  # [*batch, panels, groups, width], maybe repeated
    encoding: Encoding = dataclasses.field(default_factory=Plain)

    @property
    def group(self) -> int:
        """How many stored elements along K share a scale."""
        groups = 1 if self.scales is None else known(self.scales.shape[-2])
        return known(self.panels.shape[-2]) // groups

    def reader(
        self: PackedCodes[Pointer, Index], work: Work, k_block: int, width: int
    ) -> PanelReader:
        """Return the function that gives parts of panels of `width`, in float32."""
        margin = self.encoding.steps * width  # a part may start and end within an element
        scratch = work.scratch(float32, k_block * width + 2 * margin) + margin
        *_, count, _, own_width = self.panels.shape
        together = width // known(own_width)

        def read(batch: Index, panel: Index, first: Index, steps: Index) -> MemRef:
            part = MemRef(scratch, (steps, width), (width, 1))
            for number in loop(0, together):
                own = self.panel(batch, minimum(panel * together + number, count - 1))
                following = together * self.panels.strides[-3]
                own.widen(first, part.sliced(1, number * own_width, own_width), following)
            return part

        return read

    def broadcast_to(self: PackedCodes, batch: Shape) -> PackedCodes:
        """Return them repeated for each matrix of a batch."""

        def repeated(view: View) -> View:
            return view.broadcast_to((*batch, *view.shape[-3:]))

        scales = None if self.scales is None else repeated(self.scales)
        return PackedCodes(repeated(self.panels), scales, self.encoding)

    def panel(self: PackedCodes[Pointer, Index], batch: Index, panel: Index) -> Panel:
        """Return one of them."""
        index = *unravel(batch, self.panels.shape[:-3]), panel
        scales = None if self.scales is None else self.scales.part(*index)
        return Panel(self.panels.part(*index), scales, self.encoding, self.group)


class Panel(NamedTuple):
    """One of `PackedCodes`."""

    values: MemRef
    scales: MemRef | None
    encoding: Encoding
    group: int

    def decoded(self, element: Index, column: Index) -> list[Expr]:
        """Generate a vector of codes for each step in a stored element."""
        return self.encoding.decode(self.values.at(element, column).load(_whole()))

    def scale(self, group: Index, column: Index) -> Expr | None:
        """Generate the scales of such a vector."""
        if self.scales is None:
            return None
        place = self.scales.at(group, column)
        found = place.load(_whole()) if self.scales.has_dense_rows() else place.load()
        return found.astype(float32)

    def load(self, k: Index, column: Index) -> Expr:
        """Generate a vector of values, where each code is an element of its own."""
        (codes,), scale = self.decoded(k, column), self.scale(k // self.group, column)
        return codes if scale is None else codes * scale

    def widen(self, first: Index, part: MemRef, prefetched: Index | None = None) -> None:
        """Generate the copy of its rows from `first` on to `part`, in float32.

        It writes whole elements, which may reach beyond `part`. Memory that lies `prefetched`
        elements further on is fetched meanwhile.
        """
        steps, whole = self.encoding.steps, _whole()
        elements = first // steps, ceil_divide(first + part.shape[0], steps)
        columns = range(0, known(part.shape[1]), whole.width)
        for group, start, stop in spans(*elements, self.group):
            scales = [self.scale(group, column) for column in columns]
            for element in loop(group * self.group + start, group * self.group + stop):
                for column, scale in zip(columns, scales, strict=True):
                    for step, codes in enumerate(self.decoded(element, column)):
                        place = part.at(element * steps + step - first, column)
                        place.store(codes if scale is None else codes * scale, whole)
                if prefetched is not None:
                    (self.values.at(element) + prefetched).prefetch(level=2)


def _whole() -> Lanes:
    return Lanes.full(language.current().target.lanes(float32))


def pack_codes(matrix: View, batch_rank: int, width: int) -> PackedCodes | None:
    """Return the panels of a matrix that `is_widened`, unless its scales are too many."""
    codes, scales = matrix.codes(), matrix.scales()
    shape = matrix.region.shape
    k_size = math.prod(shape[batch_rank:-1])
    if scales is None:
        encoding = encoding_for(codes, k_size)
        return PackedCodes(encoding.pack(codes, batch_rank, width), None, encoding)
    packed = _scale_panels(scales, shape, batch_rank, width)
    if packed is None:
        return None
    groups = packed.shape[-2]
    encoding = encoding_for(codes, k_size // groups)
    panels = encoding.pack(codes, batch_rank, width)
    factors = View.of_constant(Constant.of(packed, matrix.constant.store))
    return PackedCodes(panels, factors.broadcast_to((*panels.shape[:-2], groups, width)), encoding)


def _scale_panels(
    scales: Array, shape: tuple[int, ...], batch_rank: int, width: int
) -> Array | None:
    """Return what broadcasts to [*batch, panels, groups, width]."""
    batch, k_shape = shape[:batch_rank], shape[batch_rank:-1]
    groups = scales.shape[batch_rank:-1]
    if len(groups) > 1 and math.prod(groups) > 1:
        groups = k_shape
    wanted = (*batch, *groups, 1 if scales.shape[-1] == 1 < math.prod(groups) else shape[-1])
    scales = np.broadcast_to(per_code(scales, wanted), wanted)
    if wanted[-1] != shape[-1]:
        return scales.reshape(*batch, 1, -1, 1).copy()
    if math.prod(groups) == 1:
        return as_panels(scales, batch_rank, width)
    if math.prod(groups) * MIN_GROUP > math.prod(k_shape):
        return None
    return as_panels(_narrowest(scales), batch_rank, width)


def _narrowest(scales: Array) -> Array:
    """Return scales in 16 bits if that changes none. They are a tenth of a 4-bit weight."""
    for dtype in (float16, bfloat16):
        with np.errstate(all="ignore"):
            narrow = scales.astype(dtype.numpy)
        if np.array_equal(narrow.astype(np.float32), scales):
            return narrow
    return scales
