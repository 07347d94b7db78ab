"""Ops on LoD sequences. Paddle 3 keeps only a few of them."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import OWN_PREFIX, own, reads, same, writes, written
from piragua._src.formats.kinds import F32, I32, Bool, Hint, I32s, Text
from piragua._src.formats.rows import attr, legacy, slot, slots
from piragua._src.ops import beams, lod, ragged, sequences

for _op in (lod.lod_offsets, lod.like_rows_of, lod.without_lod, beams.beam_paths):
    own(_op)
for _op in (ragged.checked_offsets, ragged.row_owners, ragged.ragged_softmax):
    own(_op)
same(f"{OWN_PREFIX}ragged_pool", ragged.ragged_pool, "x", "offsets", kind=Text, pad_value=F32)
same("sequence_softmax", sequences.sequence_softmax_op, "x")
same("sequence_expand", sequences.sequence_expand, "x", "y", ref_level=I32)
same("row_conv", sequences.row_conv, "x", "filter")


@reads(f"{OWN_PREFIX}with_lod")
def _with_lod(x: Tensor, levels: list[Tensor] | None) -> Tensor:
    return lod.with_lod(x, levels or ())


writes(lod.with_lod)(lambda x, levels: written(f"{OWN_PREFIX}with_lod", x, levels or None))


@reads("sequence_pool", results=2)
def _pool(
    x: Tensor, *, is_test: Bool = True, pooltype: Text = "AVERAGE", pad_value: F32 = 0
) -> Any:
    return sequences.sequence_pool(x, pooltype, is_test, pad_value)


@writes(sequences.sequence_pool_op)
def _(x: Tensor, pooltype: str, pad_value: float) -> Any:
    if pooltype == "MIN":
        return -sequences.sequence_pool_op(-x, "MAX", -pad_value)
    return written("sequence_pool", x, pooltype=pooltype, pad_value=pad_value)


@reads("sequence_conv")
def _conv(
    x: Tensor,
    padding_data: Hint[Tensor | None],
    filter: Tensor,
    *,
    context_length: I32,
    padding_trainable: Bool = False,
    context_start: I32 = 0,
    context_stride: I32 = 1,
) -> Tensor:
    if padding_trainable or context_stride != 1:
        raise NotImplementedError("no support for trainable padding or a stride in sequence_conv")
    return sequences.sequence_conv(x, filter, context_length, context_start)


def _pad(x: Tensor, pad_value: Tensor, *, padded_length: I32 = -1) -> Any:
    return sequences.sequence_pad(x, pad_value, padded_length)


def _reset(x: Tensor, y: Tensor | None, *, target_lod: I32s = (), append: Bool = False) -> Tensor:
    if append:
        return sequences.lod_append(x, target_lod if y is None else y)
    return sequences.lod_reset(x, y, target_lod)


legacy("sequence_softmax", ignore=["data_format"])
legacy("sequence_pool")
legacy("sequence_expand")
legacy("row_conv")
legacy(
    "sequence_conv",
    context_length=attr("contextLength"),
    padding_trainable=attr("paddingTrainable"),
    context_start=attr("contextStart"),
    context_stride=attr("contextStride"),
)
legacy("sequence_expand_as", sequences.sequence_expand_as)
legacy("sequence_concat", sequences.sequence_concat, input=slots("X"))
legacy("sequence_slice", sequences.sequence_slice, input=slot("X"))
legacy("sequence_pad", _pad, outputs=["Out", "Length"])
legacy("sequence_unpad", sequences.sequence_unpad)
legacy("sequence_reshape", sequences.sequence_reshape, input=slot("X"))
legacy("sequence_scatter", sequences.sequence_scatter, input=slot("X"), index=slot("Ids"))
legacy("sequence_enumerate", sequences.sequence_enumerate, input=slot("X"))
legacy("sequence_reverse", sequences.sequence_reverse, outputs=["Y"])
legacy("sequence_erase", sequences.sequence_erase, input=slot("X"))
legacy("lod_reset", _reset)
