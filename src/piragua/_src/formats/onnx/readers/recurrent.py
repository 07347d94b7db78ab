"""Recurrent layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from piragua._src.control.scan import scan
from piragua._src.core import sizes
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.operands import Learned, MaybeLearned, choice
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops.basic import full, transpose
from piragua._src.ops.comparison import clip as clipped
from piragua._src.ops.exponential import sigmoid
from piragua._src.ops.joining import stack
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import activation
from piragua._src.ops.nn.cells import gates
from piragua._src.ops.trigonometry import tanh

Activation: TypeAlias = Callable[[Tensor], Tensor]
# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (activation.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (activation.leaky_relu, (0.01,)),
    "thresholdedrelu": (activation.thresholded_relu, (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (activation.hardsigmoid, (0.2, 0.5)),
    "elu": (activation.elu, (1.0,)),
    "softsign": (activation.softsign, ()),
    "softplus": (activation.softplus, ()),
}


class _Cell(NamedTuple):
    """What one direction's step needs besides its input and its states."""

    weight: Tensor
    bias: Tensor | None
    peepholes: Tensor | None
    functions: Sequence[Activation]
    limit: Activation  # of what goes into a gate
    is_variant: bool  # `linear_before_reset` of a GRU, or `input_forget` of an LSTM


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(x, weight, False, True)
    return product if bias is None else product + bias


def _plain_step(cell: _Cell, given: Tensor, states: list[Tensor]) -> list[Tensor]:
    return [cell.functions[0](cell.limit(given + _affine(states[0], cell.weight, cell.bias)))]


def _gru_step(cell: _Cell, given: Tensor, states: list[Tensor]) -> list[Tensor]:
    (gate, squash), (hidden,), inputs = cell.functions, states, gates(given, 3)
    width = cell.weight.meta.shape[1]

    def product(x: Tensor, rows: slice) -> Tensor:
        return _affine(x, cell.weight[rows], None if cell.bias is None else cell.bias[rows])

    count = 3 if cell.is_variant else 2
    own = gates(product(hidden, slice(count * width)), count)
    update, reset = (gate(cell.limit(inputs[n] + own[n])) for n in range(2))
    kept = reset * own[2] if cell.is_variant else product(reset * hidden, slice(2 * width, None))
    candidate = squash(cell.limit(inputs[2] + kept))
    return [(hidden - candidate) * update + candidate]


def _lstm_step(cell: _Cell, given: Tensor, states: list[Tensor]) -> list[Tensor]:
    (gate, squash, last), (hidden, memory) = cell.functions, states
    admit, release, forget, candidate = gates(given + _affine(hidden, cell.weight, cell.bias), 4)
    peepholes = None if cell.peepholes is None else gates(cell.peepholes, 3)
    if peepholes:
        admit, forget = admit + peepholes[0] * memory, forget + peepholes[2] * memory
    admit = gate(cell.limit(admit))
    forget = 1 - admit if cell.is_variant else gate(cell.limit(forget))
    memory = forget * memory + admit * squash(cell.limit(candidate))
    if peepholes:
        release = release + peepholes[1] * memory
    return [gate(cell.limit(release)) * last(memory), memory]


def _functions(names: list[str], alphas: list[float], betas: list[float]) -> list[Activation]:
    supplies, found = (iter(alphas), iter(betas)), list[Activation]()
    for name in map(str.lower, names):
        choice("activations", name, list(_ACTIVATIONS))
        function, defaults = _ACTIVATIONS[name]
        settings = list(map(next, supplies, defaults))
        found.append(functools.partial(_applied, function, settings))
    return found


def _applied(function: Callable[..., Tensor], settings: list[float], x: Tensor) -> Tensor:
    return function(x, *settings)


def _reads_layer(name: str, step: Callable[..., list[Tensor]], usual: list[str]) -> None:
    @ONNX.reads(name)
    def _(
        x: Tensor,
        weight: Learned,
        recurrent: Learned,
        bias: MaybeLearned,
        lengths: Tensor | None,
        hidden: Tensor | None,
        memory: Tensor | None,
        peepholes: MaybeLearned,
        *,
        activation_alpha: list[float] | None,
        activation_beta: list[float] | None,
        activations: list[str] | None,
        clip: float | None,
        direction: str,
        hidden_size: int | None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> Any:
        choice("direction", direction, ["forward", "reverse", "bidirectional"])
        count, width = 1 + (direction == "bidirectional"), recurrent.meta.shape[2]
        if not sizes.may_equal(width, hidden_size or width):
            raise ValueError(f"hidden_size is {hidden_size}, but the weights have {width}")
        names = activations or usual * count
        functions = _functions(names, activation_alpha or [], activation_beta or [])
        swapped = (lambda x: transpose(x, (1, 0, 2))) if layout else (lambda x: x)
        x = swapped(x)
        zeros = full((count, x.meta.shape[1], width), 0, x.dtype)
        given = [hidden, memory] if step is _lstm_step else [hidden]
        firsts = [zeros if first is None else swapped(first) for first in given]
        sequences, finals = [], []
        for side in range(count):
            biases = (None, None) if bias is None else gates(bias[side], 2)
            cell = _Cell(
                recurrent[side],
                biases[1],
                None if peepholes is None else peepholes[side],
                functions[side * len(usual) :][: len(usual)],
                (lambda x: x) if clip is None else (lambda x: clipped(x, -clip, clip)),
                bool(input_forget or linear_before_reset),
            )

            def advance(now: Tensor, old: list[Tensor], cell: _Cell = cell) -> Any:
                new = step(cell, now, old)
                return new[0], new

            projected, start = _affine(x, weight[side], biases[0]), [each[side] for each in firsts]
            is_reverse = side == 1 or direction == "reverse"
            sequence, last = scan(advance, projected, start, lengths, is_reverse)
            sequences.append(sequence)
            finals.append(last)
        whole = stack(sequences, 1)
        lasts = (stack(list(kind), 1 if layout else 0) for kind in zip(*finals, strict=True))
        return transpose(whole, (2, 0, 1, 3)) if layout else whole, *lasts


_reads_layer("RNN", _plain_step, ["Tanh"])
_reads_layer("GRU", _gru_step, ["Sigmoid", "Tanh"])
_reads_layer("LSTM", _lstm_step, ["Sigmoid", "Tanh", "Tanh"])
