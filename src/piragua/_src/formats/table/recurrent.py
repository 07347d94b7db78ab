"""Recurrent layers and CRF decoding, as loops over time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.control import loop
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import F32, I32, Bool, Text, legacy, reads, slots
from piragua._src.ops import arrays, sequences
from piragua._src.ops.basic import as_type, full, reshape, transpose
from piragua._src.ops.comparison import where
from piragua._src.ops.exponential import sigmoid
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.lod import levels_of, with_lod
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.activation import relu
from piragua._src.ops.nn.dropout import dropout
from piragua._src.ops.rearranging import flip
from piragua._src.ops.reduction import amax
from piragua._src.ops.search import argmax
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.trigonometry import tanh

Tensors = Sequence[Tensor]
_ACTIVATIONS: dict[str, Any] = {
    "sigmoid": sigmoid,
    "tanh": tanh,
    "relu": relu,
    "identity": lambda x: x,
}


def _over_time(
    cell: Callable[..., tuple[Tensors, Tensors]],
    inputs: Tensors,
    states: Tensors,
    lengths: Tensor | None,
    is_reverse: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Return what `cell` puts out at each step, and its last states.

    Inputs and outputs have the axes step, batch and feature. `cell` takes a step of each input and
    then the states, and gives its outputs and new states. Past `lengths`, the outputs are zero.
    """
    count, batch = inputs[0].meta.shape[:2]
    if lengths is not None:
        limits = as_type(reshape(lengths, (batch, 1)), dtypes.int64)
        inputs = [*inputs, positions(count, 2) < limits]
    inputs = [flip(x, 0) if is_reverse else x for x in inputs]

    def results_at(step: Tensor, old: Tensors) -> tuple[Tensors, Tensors]:
        now = [gather_slices(x, step) for x in inputs]
        if lengths is None:
            return cell(*now, *old)
        outputs, new = cell(*now[:-1], *old)
        kept = [where(now[-1], a, b) for a, b in zip(new, old, strict=True)]
        return [where(now[-1], x, 0) for x in outputs], kept

    def trip(step: Tensor, *carried: Tensor) -> list[Tensor]:
        outputs, new = results_at(step, carried[: len(states)])
        pairs = zip(carried[len(states) :], outputs, strict=True)
        return [step + 1 < count, step + 1, *new, *[arrays.array_write(*x, step) for x in pairs]]

    start = full((), 0, dtypes.int64)
    kinds = [x.meta for x in results_at(start, states)[0]]  # only traced, and then dropped as dead
    empty = [arrays.create_array(kind.dtype) for kind in kinds]
    _, *last = loop(start < count, [start, *states, *empty], trip)
    outputs = [
        reshape(arrays.array_to_tensor(array, 0, True)[0], (count, batch, kind.shape[-1]))
        for array, kind in zip(last[len(states) :], kinds, strict=True)
    ]
    finals = [reshape(x, (batch, x0.meta.shape[-1])) for x, x0 in zip(last, states, strict=False)]
    return [flip(x, 0) if is_reverse else x for x in outputs], finals


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.meta.shape[-1] // count
    return [slice_axis(x, -1, n * width, (n + 1) * width) for n in range(count)]


# The `rnn` op of Paddle 2 and 3, on a padded batch.


def _cell(mode: str, weight: Tensor, bias: Tensor, x: Tensor, *states: Tensor) -> Any:
    recurrent = matmul(states[0], weight, False, True) + bias
    if mode == "LSTM":
        admit, forget, candidate, release = _gates(x + recurrent, 4)
        memory = sigmoid(forget) * states[1] + sigmoid(admit) * tanh(candidate)
        new = [sigmoid(release) * tanh(memory), memory]
    elif mode == "GRU":
        given, own = _gates(x, 3), _gates(recurrent, 3)
        candidate = tanh(given[2] + sigmoid(given[0] + own[0]) * own[2])
        new = [(states[0] - candidate) * sigmoid(given[1] + own[1]) + candidate]
    else:
        new = [{"RNN_TANH": tanh, "RNN_RELU": relu}[mode](x + recurrent)]
    return new[:1], new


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
    x, directions, finals = input, 1 + is_bidirec, []
    cells = num_layers * directions
    if len(weight_list) != 4 * cells:
        raise ValueError(f"{cells} cells need {4 * cells} weights, not {len(weight_list)}")
    weights, biases = weight_list[: 2 * cells], weight_list[2 * cells :]
    firsts = [unbind(reshape(state, (cells, *state.meta.shape[1:]))) for state in pre_state]
    for layer in range(num_layers):
        x, outputs = dropout(x, dropout_prob, training=bool(layer) and not is_test), []
        for n in range(layer * directions, (layer + 1) * directions):
            projected = matmul(x, weights[2 * n], False, True) + biases[2 * n]
            cell = functools.partial(_cell, mode, weights[2 * n + 1], biases[2 * n + 1])
            states, is_reverse = [first[n] for first in firsts], n % directions == 1
            (output,), final = _over_time(cell, [projected], states, sequence_length, is_reverse)
            outputs.append(output)
            finals.append(final)
        x = concat(outputs, -1)
    return x, dropout_state_in, [stack(list(kind)) for kind in zip(*finals, strict=True)]


legacy(
    "rnn",
    pre_state=slots("PreState"),
    weight_list=slots("WeightList"),
    outputs=["Out", "DropoutState", "State[]"],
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
    cell: Any, x: Tensor, width: Any, firsts: Sequence[Any], is_reverse: bool
) -> Any:
    steps, lengths = _padded(x)
    zeros = full((steps.meta.shape[1], width), 0, x.dtype)
    states = [zeros if first is None else first for first in firsts]
    outputs, _ = _over_time(cell, [steps], states, lengths, is_reverse)
    return tuple(_unpadded(output, lengths, x) for output in outputs)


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
    width = weight.meta.shape[0]
    # Despite its shape, the weight holds one whole matrix after the other.
    flat, edge = reshape(weight, (-1,)), 2 * width * width
    for_gates = reshape(slice_axis(flat, 0, 0, edge), (width, 2 * width))
    for_candidate = reshape(slice_axis(flat, 0, edge, flat.meta.numel), (width, width))

    def cell(x: Tensor, state: Tensor) -> Any:
        gates = slice_axis(x, 1, 0, 2 * width) + matmul(state, for_gates)
        update, reset = _gates(_ACTIVATIONS[gate_activation](gates), 2)
        own = matmul(reset * state, for_candidate)
        candidate = _ACTIVATIONS[activation](slice_axis(x, 1, 2 * width, 3 * width) + own)
        start, end = (candidate, state) if origin_mode else (state, candidate)
        new = [start + update * (end - start)]
        return new, new

    return _over_sequences(cell, input if bias is None else input + bias, width, [h0], is_reverse)


def _lstm(
    input: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    *,
    use_peepholes: Bool = True,
    is_reverse: Bool = False,
    gate_activation: Text = "sigmoid",
    cell_activation: Text = "tanh",
    candidate_activation: Text = "tanh",
) -> Any:
    width, gate = weight.meta.shape[0], _ACTIVATIONS[gate_activation]
    peepholes: Sequence[Any] = _gates(bias, 7)[4:] if use_peepholes else (0, 0, 0)

    def cell(x: Tensor, state: Tensor, memory: Tensor) -> Any:
        candidate, admit, forget, release = _gates(x + matmul(state, weight), 4)
        news = gate(admit + memory * peepholes[0]) * _ACTIVATIONS[candidate_activation](candidate)
        memory = gate(forget + memory * peepholes[1]) * memory + news
        new = [
            gate(release + memory * peepholes[2]) * _ACTIVATIONS[cell_activation](memory),
            memory,
        ]
        return new, new

    x = input + slice_axis(bias, 1, 0, 4 * width)
    return _over_sequences(cell, x, width, [h0, c0], is_reverse)


def _best_tags(emission: Tensor, transition: Tensor, lengths: Tensor) -> Tensor:
    """Return the Viterbi path. The first two rows of `transition` are for the start and the end."""
    count, batch, tags = emission.meta.shape
    start, end = slice_axis(transition, 0, 0, 1), slice_axis(transition, 0, 1, 2)
    between = slice_axis(transition, 0, 2, tags + 2)

    def forward(score: Tensor, is_first: Tensor, totals: Tensor) -> Any:
        ways = unsqueeze(totals, 2) + between
        return [argmax(ways, 1)], [where(is_first, start, amax(ways, 1)) + score]

    def backward(origins: Tensor, tag: Tensor) -> Any:
        return [tag], [take_along(origins, tag, 1)]

    inputs, zeros = [emission, positions(count) == 0], full((batch, tags), 0, emission.dtype)
    origins, (totals,) = _over_time(forward, inputs, [zeros], lengths)
    return _over_time(backward, origins, [argmax(totals + end, 1, True)], lengths, True)[0][0]


@reads("crf_decoding")
def _crf_decoding(emission: Tensor, transition: Tensor, label: Any, length: Any) -> Tensor:
    if length is None:
        steps, lengths = _padded(emission)
        path = _unpadded(_best_tags(steps, transition, lengths), lengths, emission)
        return path if label is None else as_type(path == label, dtypes.int64)
    tags = _best_tags(transpose(emission, (1, 0, 2)), transition, length)
    path = transpose(reshape(tags, tags.meta.shape[:2]), (1, 0))
    if label is None:
        return path
    is_inside = positions(path.meta.shape[1]) < reshape(length, (-1, 1))
    return as_type((path == reshape(label, path.meta.shape)) & is_inside, dtypes.int64)


legacy("gru", _gru, outputs=["Hidden"])
legacy("lstm", _lstm, outputs=["Hidden", "Cell"])
legacy("crf_decoding", outputs=["ViterbiPath"])
