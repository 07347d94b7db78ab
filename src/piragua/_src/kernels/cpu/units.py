"""How a range of units of work becomes loops over rows and columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from piragua._src.codegen.flow import loop, spans, unravel
from piragua._src.codegen.language import Index, minimum
from piragua._src.codegen.memory import Local, is_exactly
from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.kernels.schedule import Work

_PIECE = 2048  # columns in a unit of work
_STRIP = 16  # columns that stay with one thread: a cache line of float32, and whole vectors


def indices_of(first: Index, last: Index, shape: Sequence[Index]) -> Iterator[list[Index]]:
    """Generate a loop over a range of the indices of `shape`, without a division for each."""
    if len(shape) < 2:
        yield from ([number][: len(shape)] for number in loop(first, last))
        return
    for outer, start, stop in spans(first, last, shape[-1]):
        leading = unravel(outer, shape[:-1])
        yield from ([*leading, inner] for inner in loop(start, stop))


def piece_count(shape: Shape) -> Size:
    """Return the units of work of a kernel that uses `row_pieces`."""
    return sizes.product(shape[:-1]) * ceil_divide(shape[-1], _PIECE)


def row_pieces(work: Work, shape: Sequence[Index]) -> Iterator[tuple[list[Index], Index, Index]]:
    """Generate a loop over rows. Yield each one's index, its first column to do, and how many."""
    *rows, columns = shape
    pieces = ceil_divide(columns, _PIECE)
    if is_exactly(pieces, 1):
        yield from ((index, 0, columns) for index in indices_of(work.start, work.stop, rows))
        return
    first, last = work.start // pieces, ceil_divide(work.stop, pieces)
    skipped, left = Local(work.start - first * pieces), Local(work.stop - first * pieces)
    for index in indices_of(first, last, rows):
        start, stop = skipped.value * _PIECE, minimum(left.value * _PIECE, columns)
        skipped.value, left.value = 0, left.value - pieces
        yield index, start, stop - start


def column_share(first: Index, last: Index, parts: int, columns: Index) -> tuple[Index, Index]:
    """Generate the first column and the number of columns of some of `parts` equal parts."""
    if parts == 1:
        return 0, columns
    strips = ceil_divide(columns, _STRIP)
    left, right = (minimum(strips * edge // parts * _STRIP, columns) for edge in (first, last))
    return left, right - left
