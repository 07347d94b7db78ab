"""Turning scores into sequences, and the parts of Paddle 1's `DynamicRNN` and `IfElse`."""

from __future__ import annotations

from typing import Any

from piragua._src.control import loop
from piragua._src.control.sequences import best_tags
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.forms import reads
from piragua._src.formats.kinds import I32, Bool, Hint
from piragua._src.formats.rows import legacy, slot
from piragua._src.ops import arrays, beams
from piragua._src.ops.basic import as_type, full, reshape, transpose
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.lod import with_lod
from piragua._src.ops.ragged import Spans
from piragua._src.ops.reduction import amax, reduce_sum
from piragua._src.ops.scans import delayed
from piragua._src.ops.search import insertion_points, masked_select
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.sorting import sorted_order


def _count(mask: Tensor, axis: Any = None) -> Tensor:
    return reduce_sum(as_type(mask, dtypes.int64), axis)


@reads("ctc_align", results=2)
def _ctc_align(
    input: Tensor,
    input_length: Tensor | None,
    *,
    blank: I32 = 0,
    merge_repeated: Bool = True,
    padding_value: I32 = 0,
) -> Any:
    """Return a padded batch, or sequences, without blanks and repeats."""
    ids = reshape(input, (-1,)) if input_length is None else input
    stays = ids != blank
    is_new = ids != delayed(ids, ids.ndim - 1, blank) if merge_repeated else stays
    if input_length is not None:
        steps = positions(ids.meta.shape[1])
        stays = stays & is_new & (steps < as_type(reshape(input_length, (-1, 1)), dtypes.int64))
        lengths = reshape(_count(stays, 1), (-1, 1))
        packed = take_along(ids, sorted_order(as_type(~stays, dtypes.int32), 1), 1)
        return where(steps < lengths, packed, padding_value), as_type(lengths, ids.dtype)
    spans = Spans.of(input)
    kept = masked_select(spans.rows, stays & (is_new | (spans.steps == 0)))
    offsets = insertion_points(kept, spans.offsets, False)
    return with_lod(reshape(gather_slices(ids, kept), (kept.meta.numel, 1)), [offsets])


@reads("viterbi_decode", results=2)
def _viterbi_decode(
    potentials: Tensor, transition: Tensor, lengths: Tensor, *, include_bos_eos_tag: Bool = True
) -> Any:
    """With the option, the last two rows of `transition` are for the end and for the start."""
    tags = transition.meta.shape[0]
    ends = [slice_axis(transition, 0, n, n + 1) for n in (tags - 1, tags - 2)]
    table = concat([*(end * int(include_bos_eos_tag) for end in ends), transition])
    longest = slice_axis(potentials, 1, 0, as_size(amax(lengths, None)))
    path, scores = best_tags(transpose(longest, (1, 0, 2)), table, lengths)
    return scores, transpose(reshape(path, path.meta.shape[:2]), (1, 0))


@reads("beam_search", results=3)
def _beam_search(
    pre_ids: Tensor,
    pre_scores: Tensor,
    ids: Tensor | None,
    scores: Tensor,
    *,
    level: I32,
    beam_size: I32,
    end_id: I32,
    is_accumulated: Bool = True,
) -> Any:
    options = level, beam_size, end_id, is_accumulated
    return beams.beam_step(pre_ids, pre_scores, ids, scores, *options)


@reads("beam_search_decode", results=2)
def _beam_search_decode(ids: Tensor, scores: Tensor, *, beam_size: Hint[I32], end_id: I32) -> Any:
    return beams.beam_paths(ids, scores, end_id)


def _check_flat(x: Tensor, level: int, user: str) -> None:
    if level or len(x.meta.lod) > 1:
        raise NotImplementedError(f"no support for {user} over nested sequences")


# `DynamicRNN` sorts sequences by falling length, so that those still going at a step come first.
# Its "rank table" is here a matrix, of their numbers and of their lengths.


def _rank_table(x: Tensor, *, level: I32 = 0) -> Tensor:
    _check_flat(x, level, "a DynamicRNN")
    lengths = Spans.of(x).lengths
    order = sorted_order(lengths, 0, True)
    return stack([order, gather_slices(lengths, order)])


def _max_sequence_len(rank_table: Tensor) -> Tensor:
    return slice_axis(unbind(rank_table)[1], 0, 0, 1)


def _to_steps(x: Tensor, rank_table: Tensor) -> Tensor:
    order, lengths = unbind(rank_table)
    starts, longest = gather_slices(Spans.of(x).starts, order), amax(lengths, None)

    def iteration(step: Tensor, steps: Tensor) -> list[Tensor]:
        rows = gather_slices(x, masked_select(starts + step, lengths > step))
        return [step + 1 < longest, step + 1, arrays.array_write(steps, rows, step)]

    return loop(longest > 0, [full((), 0, dtypes.int64), arrays.create_array(x.dtype)], iteration)[
        1
    ]


def _from_steps(x: Tensor, rank_table: Tensor) -> Tensor:
    order, lengths = unbind(rank_table)
    ranks = sorted_order(order, 0)
    spans = Spans.with_lengths(gather_slices(lengths, ranks))
    by_step = sorted_order(spans.steps * spans.count + spans.spread(ranks), 0)
    rows = gather_slices(arrays.array_to_tensor(x, 0, False)[0], sorted_order(by_step, 0))
    return with_lod(rows, [spans.offsets])


def _chosen(x: Tensor, numbers: Tensor) -> Tensor:
    """Return some sequences of `x`, or some rows if it has no sequences."""
    if not x.meta.lod:
        return gather_slices(x, numbers)
    spans = Spans.of(x)
    lengths, starts = (gather_slices(each, numbers) for each in (spans.lengths, spans.starts))
    return Spans.with_lengths(lengths).cut_from(x, starts)


def _by_rank(x: Tensor, rank_table: Tensor) -> Tensor:
    return _chosen(x, unbind(rank_table)[0])


def _still_going(x: Tensor, i: Tensor, rank_table: Tensor) -> Tensor:
    return _chosen(x, positions(as_size(_count(unbind(rank_table)[1] > i))))


# `IfElse` parts a batch by a mask, runs a block on each part, and joins the results.


def _parted(x: Tensor, mask: Tensor, *, level: I32 = 0) -> Any:
    _check_flat(x, level, "an IfElse")
    mask, numbers = reshape(mask, (-1,)), positions(mask.meta.numel)
    return tuple(_chosen(x, masked_select(numbers, side)) for side in (mask, ~mask))


def _rejoined(mask: Tensor, in_true: Tensor, in_false: Tensor, *, level: I32 = 0) -> Tensor:
    _check_flat(in_true, level, "an IfElse")
    joined = concat([in_false, in_true])
    if in_true.meta.lod:
        lengths = concat([Spans.of(part).lengths for part in (in_false, in_true)])
        joined = with_lod(joined, [Spans.with_lengths(lengths).offsets])
    order = sorted_order(as_type(reshape(mask, (-1,)), dtypes.int32), 0)
    return _chosen(joined, sorted_order(order, 0))


legacy("split_lod_tensor", _parted, outputs=["OutTrue", "OutFalse"])
legacy("merge_lod_tensor", _rejoined, ignore=["X"])
legacy("merge_lod_tensor_infer", _rejoined, ignore=["X"])
legacy("ctc_align", outputs=["Output", "OutputLength"])
legacy(
    "viterbi_decode", potentials=slot("Input"), lengths=slot("Length"), outputs=["Scores", "Path"]
)
legacy("beam_search", outputs=["selected_ids", "selected_scores", "parent_idx"])
legacy("beam_search_decode", outputs=["SentenceIds", "SentenceScores"])
legacy("lod_rank_table", _rank_table)
legacy("max_sequence_len", _max_sequence_len)
legacy("lod_tensor_to_array", _to_steps)
legacy("array_to_lod_tensor", _from_steps)
legacy("reorder_lod_tensor_by_rank", _by_rank)
legacy("shrink_rnn_memory", _still_going)
legacy("rnn_memory_helper", "assign", ignore=["dtype"])
