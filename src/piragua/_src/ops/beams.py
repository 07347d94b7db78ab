"""Beam search as Paddle 1 does it: a batch holds only live hypotheses, and LoD holds their tree.

The outer level of a step's LoD groups the hypotheses before it by source sentence, and the inner
level groups its rows by the hypothesis that they extend.
"""

from __future__ import annotations

import bisect
import itertools
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Array, Tag, Tensor, op
from piragua._src.dispatch.dispatcher import ArrayWithLod
from piragua._src.ops.arrays import Elements
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.exponential import log
from piragua._src.ops.gather import gather_slices, positions
from piragua._src.ops.lod import levels_of, with_lod
from piragua._src.ops.ragged import Spans
from piragua._src.ops.rearranging import flip
from piragua._src.ops.search import insertion_points, masked_select
from piragua._src.ops.sorting import sorted_order


def best_of_groups(candidates: Tensor, scores: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return up to `count` of each group's candidates, group by group and best first.

    Candidates are positions in `scores` and `groups`. Of equals, the earlier candidate is better.
    """
    ranked = sorted_by(sorted_by(candidates, scores, True), groups)
    owners = gather_slices(groups, ranked)
    places = positions(ranked.meta.numel) - insertion_points(owners, owners, False)
    return masked_select(ranked, places < count)


def sorted_by(places: Tensor, keys: Tensor, descending: bool = False) -> Tensor:
    """Return positions in `keys` in the order of their keys. Equals stay in order."""
    return gather_slices(places, sorted_order(gather_slices(keys, places), 0, descending))


def beam_step(
    pre_ids: Tensor,
    pre_scores: Tensor,
    ids: Tensor | None,
    scores: Tensor,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the ids, scores and parents of the best extensions for each source sentence."""
    count, width = scores.meta.shape
    offsets, *inner = levels_of(scores)[level:]
    for finer in inner:
        offsets = gather_slices(finer, offsets)
    sources = Spans(offsets, count)
    has_ended, before = reshape(pre_ids, (count, 1)) == end_id, reshape(pre_scores, (count, 1))
    columns = positions(width)
    ids = reshape(where(has_ended, end_id, columns if ids is None else ids), (count * width,))
    totals = where(has_ended, before, scores if is_accumulated else before + log(scores))
    totals, places = reshape(totals, (count * width,)), positions(count, 1) * width + columns
    parents = positions(count * width) // width
    # What has ended has one extension, itself. Of equals, Paddle prefers the later hypothesis.
    candidates = masked_select(flip(places, 0), flip(~has_ended | (columns == 0), 0))
    owners = gather_slices(sources.owners, parents)
    kept = best_of_groups(candidates, totals, owners, beam_size)
    # A source sentence leaves the batch a step after all its best hypotheses have ended.
    is_live = ~gather_slices(reshape(has_ended, (count,)), gather_slices(parents, kept))
    live = masked_select(gather_slices(owners, kept), is_live)
    own = gather_slices(owners, kept)
    stays = insertion_points(live, own, True) > insertion_points(live, own, False)
    kept = sorted_by(masked_select(kept, stays), parents)
    chosen = gather_slices(parents, kept)
    tree = [offsets, insertion_points(chosen, positions(count + 1), False)]
    rows = [
        with_lod(reshape(gather_slices(x, kept), (kept.meta.numel, 1)), tree) for x in (ids, totals)
    ]
    return rows[0], rows[1], as_type(chosen, dtypes.int32)


@op(tags=Tag.HOST_KERNEL)
def beam_paths(ids: Meta, scores: Meta, end_id: int) -> tuple[Meta, Meta]:
    """Return the hypotheses that two arrays of steps end with, best first for each source."""
    if not (ids.layout is scores.layout is Layout.ARRAY):
        raise TypeError("ids and scores must be tensor arrays")
    shape = (sizes.unknown(),)
    return Meta(shape, ids.dtype, lod=(None, None)), Meta(shape, scores.dtype, lod=(None, None))


@beam_paths.reference
def _(ids: Elements, scores: Elements, end_id: int) -> tuple[Array, Array]:
    steps, totals = ids.to_list(), scores.to_list()
    trees: list[Any] = [getattr(step, "lod", ()) for step in steps]
    totals = [gpu.to_host(scores) for scores in totals]
    if {len(tree) for tree in trees} != {2} or len(totals) != len(steps):
        raise ValueError("beam_paths: each step needs ids with two levels of LoD, and scores")

    def rows(time: int, source: int) -> range:
        outer, inner = trees[time]
        return range(inner[outer[source]], inner[outer[source + 1]])

    def path(last: int, row: int) -> list[tuple[Any, Any]]:
        found: list[tuple[Any, Any]] = []
        for time in range(last, -1, -1):
            if not found or steps[time].flat[row] != end_id:  # an end is repeated until all end
                found.append((steps[time].flat[row], totals[time].flat[row]))
            row = bisect.bisect_right(trees[time][1], row) - 1
        return found[::-1]

    groups = []
    for source in range(len(trees[0][0]) - 1):
        last = max((time for time in range(len(steps)) if rows(time, source)), default=0)
        paths = [path(last, row) for row in rows(last, source)]
        groups.append(sorted(paths, key=lambda found: -found[-1][1]))
    paths = [found for group in groups for found in group]
    lod = tuple(tuple(itertools.accumulate(map(len, x), initial=0)) for x in (groups, paths))
    words = np.array([word for found in paths for word, _ in found], steps[0].dtype)
    values = np.array([value for found in paths for _, value in found], totals[0].dtype)
    return ArrayWithLod.of(words, lod), ArrayWithLod.of(values, lod)
