"""Recurrent layers and CRF decoding, as loops over time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.control.recurrent import run_cells
from piragua._src.control.scan import scan
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import reads
from piragua._src.formats.kinds import F32, I32, Bool, Text
from piragua._src.formats.rows import legacy, slot, slots
from piragua._src.ops import sequences
from piragua._src.ops.basic import as_type, full, reshape, transpose
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.exponential import sigmoid
from piragua._src.ops.gather import positions, take_along
from piragua._src.ops.lod import levels_of, with_lod
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.activation import gelu, relu
from piragua._src.ops.nn.cells import Cell, gates
from piragua._src.ops.reduction import amax
from piragua._src.ops.search import argmax
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.trigonometry import tanh

_MAX_LAYERS = 1024
_ACTIVATIONS: dict[str, Any] = {
    "sigmoid": sigmoid,
    "tanh": tanh,
    "relu": relu,
    "gelu": gelu,
    **dict.fromkeys(("identity", "none", ""), lambda x: x),
}


def activation_named(name: str) -> Any:
    """Return the function that an attribute names."""
    if name not in _ACTIVATIONS:
        raise NotImplementedError(f"no support for the activation {name!r:.40} inside another op")
    return _ACTIVATIONS[name]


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
    input_size: I32 = 0,
    hidden_size: I32 = 0,
    num_layers: I32 = 1,
    mode: Text,
    seed: I32 = 0,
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
    ignore=["Cache", "max_len", "input_size", "seed"],
)

# The ops of Paddle 1, on LoD sequences.


def _padded(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return sequences with the axes step, batch and feature, and their lengths."""
    padded, lengths = sequences.sequence_pad(x, full((), 0, x.dtype))
    return transpose(padded, (1, 0, 2)), lengths


def _unpadded(steps: Tensor, lengths: Tensor, like: Tensor) -> Tensor:
    rows = sequences.sequence_unpad(transpose(steps, (1, 0, 2)), lengths)
    return with_lod(reshape(rows, (like.meta.shape[0], steps.meta.shape[2])), levels_of(like))


def _over_sequences(
    cell: Any, x: Tensor, widths: Sequence[Any], firsts: Sequence[Any], is_reverse: bool
) -> Any:
    steps, lengths = _padded(x)
    states = [
        full((steps.meta.shape[1], width), 0, x.dtype) if first is None else first
        for width, first in zip(widths, firsts, strict=True)
    ]
    outputs, _ = scan(lambda step, old: cell(step, *old), steps, states, lengths, is_reverse)
    return tuple(_unpadded(output, lengths, x) for output in outputs)


def _gru_step(
    weight: Tensor, activation: str, gate_activation: str, origin_mode: bool
) -> Callable[[Tensor, Tensor], Any]:
    """Return the function from an input and a state to the next state, and what led to it."""
    width = weight.meta.shape[0]
    # Despite its shape, the weight holds one whole matrix after the other.
    flat, edge = reshape(weight, (-1,)), 2 * width * width
    for_gates = reshape(slice_axis(flat, 0, 0, edge), (width, 2 * width))
    for_candidate = reshape(slice_axis(flat, 0, edge, flat.meta.numel), (width, width))

    def step(x: Tensor, state: Tensor) -> Any:
        both = slice_axis(x, 1, 0, 2 * width) + matmul(state, for_gates)
        update, reset = gates(activation_named(gate_activation)(both), 2)
        own = matmul(kept := reset * state, for_candidate)
        candidate = activation_named(activation)(slice_axis(x, 1, 2 * width, 3 * width) + own)
        start, end = (candidate, state) if origin_mode else (state, candidate)
        return start + update * (end - start), kept, [update, reset, candidate]

    return step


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
    step = _gru_step(weight, names[activation], names[gate_activation], origin_mode)
    hidden, reset, opened = step(input if bias is None else input + bias, hidden_prev)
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
    step, width = _gru_step(weight, activation, gate_activation, origin_mode), weight.meta.shape[0]

    def cell(x: Tensor, state: Tensor) -> Any:
        new = step(x, state)[:1]
        return [*new], [*new]

    return _over_sequences(cell, input if bias is None else input + bias, [width], [h0], is_reverse)


def _clipped(x: Tensor, limit: float) -> Tensor:
    return minimum(maximum(x, -limit), limit) if limit > 0 else x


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
    width, gate = weight.meta.shape[1] // 4, activation_named(gate_activation)
    peepholes: Sequence[Any] = gates(bias, 7)[4:] if use_peepholes else (0, 0, 0)

    def cell(x: Tensor, state: Tensor, memory: Tensor) -> Any:
        candidate, admit, forget, release = gates(x + matmul(state, weight), 4)
        news = gate(admit + memory * peepholes[0]) * activation_named(candidate_activation)(
            candidate
        )
        memory = _clipped(gate(forget + memory * peepholes[1]) * memory + news, cell_clip)
        state = gate(release + memory * peepholes[2]) * activation_named(cell_activation)(memory)
        if proj_weight is not None:
            # Unless the projection's activation is the identity, Paddle applies the cell's.
            name = proj_activation if proj_activation == "identity" else cell_activation
            state = _clipped(activation_named(name)(matmul(state, proj_weight)), proj_clip)
        return [state, memory], [state, memory]

    x = input + slice_axis(bias, 1, 0, 4 * width)
    return _over_sequences(cell, x, [weight.meta.shape[0], width], [h0, c0], is_reverse)


def best_tags(emission: Tensor, transition: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Viterbi path and its score. Rows 0 and 1 of `transition` are its start and end."""
    count, batch, tags = emission.meta.shape
    start, end = slice_axis(transition, 0, 0, 1), slice_axis(transition, 0, 1, 2)
    between = slice_axis(transition, 0, 2, tags + 2)

    def forward(now: list[Tensor], totals: Tensor) -> Any:
        (score, is_first), ways = now, unsqueeze(totals, 2) + between
        return argmax(ways, 1), where(is_first, start, amax(ways, 1)) + score

    def backward(origins: Tensor, tag: Tensor) -> Any:
        return tag, take_along(origins, tag, 1)

    inputs, zeros = [emission, positions(count) == 0], full((batch, tags), 0, emission.dtype)
    origins, totals = scan(forward, inputs, zeros, lengths)
    totals = totals + end
    return scan(backward, origins, argmax(totals, 1, True), lengths, True)[0], amax(totals, 1)


@reads("crf_decoding")
def _crf_decoding(emission: Tensor, transition: Tensor, label: Any, length: Any) -> Tensor:
    if length is None:
        steps, lengths = _padded(emission)
        path = _unpadded(best_tags(steps, transition, lengths)[0], lengths, emission)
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
