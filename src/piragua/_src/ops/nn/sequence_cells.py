"""The arithmetic of Paddle 1's GRU and LSTM, for tensors and for the scalars of a kernel alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from piragua._src.codegen.scalar import Scalar
from piragua._src.dispatch import Tensor
from piragua._src.ops.comparison import maximum, minimum
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.exponential import sigmoid
from piragua._src.ops.nn.activation import gelu, relu
from piragua._src.ops.trigonometry import tanh

Values = TypeVar("Values", Tensor, Scalar)

_ACTIVATIONS: dict[str, Elementwise | None] = {
    "sigmoid": sigmoid,
    "tanh": tanh,
    "relu": relu,
    "gelu": gelu,
    **dict.fromkeys(("identity", "none", "")),
}


def check_activation(name: str) -> None:
    """Refuse a name that no activation has."""
    if name not in _ACTIVATIONS:
        raise NotImplementedError(f"no support for the activation {name!r:.40} inside another op")


def _function(op: Elementwise, x: Values) -> Callable[..., Values]:
    return op if isinstance(x, Tensor) else op.functor


def activated(x: Values, name: str) -> Values:
    """Return `x` after the activation that an attribute names."""
    check_activation(name)
    op = _ACTIVATIONS[name]
    return x if op is None else _function(op, x)(x)


def _clipped(x: Values, limit: float) -> Values:
    return _function(minimum, x)(_function(maximum, x)(x, -limit), limit) if limit > 0 else x


def gru_state(update: Values, candidate: Values, state: Values, origin_mode: bool) -> Values:
    """Return the next state, given the update gate and the candidate after their activations."""
    start, end = (candidate, state) if origin_mode else (state, candidate)
    return start + update * (end - start)


def lstm_memory(
    candidate: Values,
    admit: Values,
    forget: Values,
    memory: Values,
    gate_activation: str,
    candidate_activation: str,
    clip: float,
) -> Values:
    """Return the next memory, given the gates before their activations."""
    news = activated(admit, gate_activation) * activated(candidate, candidate_activation)
    return _clipped(activated(forget, gate_activation) * memory + news, clip)


def lstm_output(
    release: Values, memory: Values, gate_activation: str, cell_activation: str
) -> Values:
    """Return what an LSTM puts out, given the next memory."""
    return activated(release, gate_activation) * activated(memory, cell_activation)


def lstm_projection(product: Values, activation: str, clip: float) -> Values:
    """Return the state of an LSTM whose output is multiplied by a weight."""
    return _clipped(activated(product, activation), clip)
