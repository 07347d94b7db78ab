"""Recurrent layers and CRF decoding."""

from __future__ import annotations

import itertools
import math
from typing import Any

from piragua._src.control.recurrent import run_cells
from piragua._src.control.sequences import (
    best_tags,
    gru_step,
    ragged_gru,
    ragged_lstm,
    ragged_viterbi,
)
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import OWN_PREFIX, own, reads, same
from piragua._src.formats.kinds import F32, I32, Bool, Hint, Text
from piragua._src.formats.rows import legacy, slot, slots
from piragua._src.ops.basic import as_type, detach, reshape, transpose
from piragua._src.ops.exponential import sigmoid
from piragua._src.ops.gather import positions
from piragua._src.ops.lod import levels_of, with_lod
from piragua._src.ops.nn.cells import Cell, gates
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.trigonometry import tanh

_MAX_LAYERS = 1024

# The `rnn` op of Paddle 2 and 3, on a padded batch.


@reads("rnn", "rnn_", results=4)
def _rnn(
    input: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None,
    dropout_state_in: Tensor | None,
    *,
    dropout_prob: F32 = 0,
    is_bidirec: Bool = False,
    input_size: Hint[I32] = 0,
    hidden_size: Hint[I32] = 0,
    num_layers: I32 = 1,
    mode: Text,
    seed: Hint[I32] = 0,
    is_test: Bool = True,
) -> Any:
    directions = 1 + is_bidirec
    count = num_layers * directions
    if len(weight_list) != 4 * count:
        raise ValueError(f"{count} cells need {4 * count} weights, not {len(weight_list)}")
    pairs = list(zip(weight_list[::2], weight_list[1::2], strict=True))
    cells = [Cell(mode, *pairs[n], *pairs[count + n]) for n in range(count)]
    rate = 0 if is_test else dropout_prob
    output, finals = run_cells(input, cells, directions, pre_state, sequence_length, rate)
    return output, dropout_state_in, finals


legacy(
    "rnn",
    pre_state=slots("PreState"),
    weight_list=slots("WeightList"),
    outputs=["Out", "DropoutState", "State[]"],
)


def _cudnn_lstm(
    input: Tensor,
    init_h: Tensor,
    init_c: Tensor,
    w: Tensor | None,
    weight_list: list[Tensor] | None,
    sequence_length: Tensor | None,
    *,
    dropout_prob: F32 = 0,
    is_bidirec: Bool = False,
    hidden_size: I32,
    num_layers: I32 = 1,
    is_test: Bool = True,
    seed: Hint[I32] = 0,
) -> Any:
    """`w` is the weights of `rnn`, flattened and joined."""
    directions, rows = 1 + is_bidirec, 4 * hidden_size
    if not 0 < num_layers <= _MAX_LAYERS:
        raise ValueError(f"an LSTM has 1 to {_MAX_LAYERS} layers, not {num_layers}")
    if weight_list is None and w is not None:
        widths = [input.meta.shape[2], *[directions * hidden_size] * (num_layers - 1)]
        matrices = [(rows, n) for width in widths for n in (width, hidden_size) * directions]
        shapes = [*matrices, *[(rows,)] * len(matrices)]
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        pieces = [slice_axis(reshape(w, (-1,)), 0, start, end) for start, end in edges]
        weight_list = list(map(reshape, pieces, shapes))
    options: dict[str, Any] = {"is_bidirec": is_bidirec, "num_layers": num_layers}
    options |= {"mode": "LSTM", "dropout_prob": dropout_prob, "is_test": is_test}
    operands = input, [init_h, init_c], weight_list or [], sequence_length, None
    output, _, finals = _rnn(*operands, **options)
    return output, *finals, *finals


legacy(
    "cudnn_lstm",
    _cudnn_lstm,
    weight_list=slots("WeightList"),
    outputs=["Out", "LastH", "LastC", "last_h", "last_c"],  # renamed in 2.0
    ignore=["Cache", "max_len", "input_size"],
)

# The ops of Paddle 1, on LoD sequences.


same(
    f"{OWN_PREFIX}ragged_gru",
    ragged_gru,
    *ragged_gru.operand_names,
    activation=Text,
    gate_activation=Text,
    is_reverse=Bool,
    origin_mode=Bool,
)
same(
    f"{OWN_PREFIX}ragged_lstm",
    ragged_lstm,
    *ragged_lstm.operand_names,
    gate_activation=Text,
    candidate_activation=Text,
    cell_activation=Text,
    projection_activation=Text,
    cell_clip=F32,
    projection_clip=F32,
    is_reverse=Bool,
)
own(ragged_viterbi)


def _gru_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Despite its shape, the weight holds the gates' whole matrix and then the candidate's."""
    width = weight.meta.shape[0]
    flat, edge = reshape(weight, (-1,)), 2 * width * width
    for_gates = reshape(slice_axis(flat, 0, 0, edge), (width, 2 * width))
    return for_gates, reshape(slice_axis(flat, 0, edge, flat.meta.numel), (width, width))


def _gru_unit(
    input: Tensor,
    hidden_prev: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: I32 = 2,
    gate_activation: I32 = 1,
    origin_mode: Bool = False,
) -> Any:
    names = ("identity", "sigmoid", "tanh", "relu")
    x = input if bias is None else input + bias
    options = names[activation], names[gate_activation], origin_mode
    hidden, reset, opened = gru_step(x, hidden_prev, _gru_weights(weight), *options)
    return hidden, reset, concat(opened, 1)


def _lstm_unit(x: Tensor, c_prev: Tensor, *, forget_bias: F32 = 0) -> Any:
    admit, forget, release, candidate = gates(x, 4)
    memory = sigmoid(forget + forget_bias) * c_prev + sigmoid(admit) * tanh(candidate)
    return memory, sigmoid(release) * tanh(memory)


def _gru(
    input: Tensor,
    h0: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: Text = "tanh",
    gate_activation: Text = "sigmoid",
    is_reverse: Bool = False,
    origin_mode: Bool = False,
) -> Any:
    x, levels = input if bias is None else input + bias, levels_of(input)
    options = activation, gate_activation, is_reverse, origin_mode
    return with_lod(ragged_gru(x, levels[-1], h0, *_gru_weights(weight), *options), levels)


def _lstm(
    input: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    proj_weight: Tensor | None,
    *,
    use_peepholes: Bool = True,
    is_reverse: Bool = False,
    gate_activation: Text = "sigmoid",
    cell_activation: Text = "tanh",
    candidate_activation: Text = "tanh",
    proj_activation: Text = "tanh",
    cell_clip: F32 = 0,
    proj_clip: F32 = 0,
) -> Any:
    """With `proj_weight` this is `lstmp`, whose state is a projection of the output."""
    width, levels = weight.meta.shape[1] // 4, levels_of(input)
    x, peepholes = input + slice_axis(bias, 1, 0, 4 * width), None
    if use_peepholes:
        peepholes = reshape(slice_axis(bias, 1, 4 * width, 7 * width), (3, width))
    # Unless the projection's activation is the identity, Paddle applies the cell's.
    last = proj_activation if proj_activation == "identity" else cell_activation
    operands = x, levels[-1], h0, c0, weight, peepholes, proj_weight
    activations = gate_activation, candidate_activation, cell_activation, last
    states = ragged_lstm(*operands, *activations, cell_clip, proj_clip, is_reverse)
    return tuple(with_lod(state, levels) for state in states)


@reads("crf_decoding")
def _crf_decoding(emission: Tensor, transition: Tensor, label: Any, length: Any) -> Tensor:
    if length is None:
        levels = levels_of(emission)
        path = with_lod(ragged_viterbi(detach(emission), levels[-1], detach(transition)), levels)
        return path if label is None else as_type(path == label, dtypes.int64)
    tags, _ = best_tags(transpose(emission, (1, 0, 2)), transition, length)
    path = transpose(reshape(tags, tags.meta.shape[:2]), (1, 0))
    if label is None:
        return path
    is_inside = positions(path.meta.shape[1]) < reshape(length, (-1, 1))
    return as_type((path == reshape(label, path.meta.shape)) & is_inside, dtypes.int64)


legacy("gru", _gru, outputs=["Hidden"])
legacy("gru_unit", _gru_unit, outputs=["Hidden", "ResetHiddenPrev", "Gate"])
legacy("lstm_unit", _lstm_unit, c_prev=slot("C_prev"), outputs=["C", "H"])
legacy("lstm", _lstm, outputs=["Hidden", "Cell"])
legacy("lstmp", _lstm, outputs=["Projection", "Cell"])
legacy("crf_decoding", outputs=["ViterbiPath"])
