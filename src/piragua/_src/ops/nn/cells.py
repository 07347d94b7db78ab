"""One step of each kind of recurrent cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from piragua._src.dispatch import Tensor
from piragua._src.ops.exponential import sigmoid
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.activation import relu
from piragua._src.ops.slicing import slice_axis
from piragua._src.ops.trigonometry import tanh

GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class Cell(NamedTuple):
    """A key of `GATE_COUNTS`, and weights whose rows hold one gate after the other."""

    mode: str
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_ho: Tensor | None = None

    def project(self, x: Tensor) -> Tensor:
        """Return the input's share of the gates. It needs no state, so `x` may be all steps."""
        return _affine(x, self.weight_ih, self.bias_ih)

    def advance(self, projected: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return a step's output and new states: the hidden one and, for an LSTM, its memory."""
        recurrent = _affine(states[0], self.weight_hh, self.bias_hh)
        if self.mode == "LSTM":
            admit, forget, candidate, release = gates(projected + recurrent, 4)
            memory = sigmoid(forget) * states[1] + sigmoid(admit) * tanh(candidate)
            hidden = sigmoid(release) * tanh(memory)
            hidden = hidden if self.weight_ho is None else matmul(hidden, self.weight_ho)
            return hidden, [hidden, memory]
        if self.mode == "GRU":
            given, own = gates(projected, 3), gates(recurrent, 3)
            candidate = tanh(given[2] + sigmoid(given[0] + own[0]) * own[2])
            hidden = (states[0] - candidate) * sigmoid(given[1] + own[1]) + candidate
        else:
            hidden = (relu if self.mode == "RNN_RELU" else tanh)(projected + recurrent)
        return hidden, [hidden]


def gates(x: Tensor, count: int) -> list[Tensor]:
    """Return `count` equal parts of the last axis."""
    width = x.meta.shape[-1] // count
    return [slice_axis(x, -1, n * width, (n + 1) * width) for n in range(count)]


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(x, weight, False, True)
    return product if bias is None else product + bias
