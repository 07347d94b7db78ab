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
        gated = gates(self.gated(projected, states[0]), GATE_COUNTS[self.mode])
        given = gates(projected, 3) if self.mode == "GRU" else ()
        hidden, *memory = next_states(self.mode, gated, given, states)
        hidden = hidden if self.weight_ho is None else matmul(hidden, self.weight_ho)
        return hidden, [hidden, *memory]

    def gated(self, projected: Tensor, hidden: Tensor) -> Tensor:
        """Return the state's share of the gates and, but for a GRU, the input's with it."""
        recurrent = _affine(hidden, self.weight_hh, self.bias_hh)
        return recurrent if self.mode == "GRU" else projected + recurrent


def next_states(
    mode: str, gated: Sequence[Tensor], given: Sequence[Tensor], states: Sequence[Tensor]
) -> list[Tensor]:
    """Return the states after a step, from the parts of `gated` and, for a GRU, of `projected`."""
    if mode == "LSTM":
        admit, forget, candidate, release = gated
        memory = sigmoid(forget) * states[1] + sigmoid(admit) * tanh(candidate)
        return [sigmoid(release) * tanh(memory), memory]
    if mode == "GRU":
        candidate = tanh(given[2] + sigmoid(given[0] + gated[0]) * gated[2])
        return [(states[0] - candidate) * sigmoid(given[1] + gated[1]) + candidate]
    return [(relu if mode == "RNN_RELU" else tanh)(gated[0])]


def gates(x: Tensor, count: int) -> list[Tensor]:
    """Return `count` equal parts of the last axis."""
    width = x.meta.shape[-1] // count
    return [slice_axis(x, -1, n * width, (n + 1) * width) for n in range(count)]


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(x, weight, False, True)
    return product if bias is None else product + bias
