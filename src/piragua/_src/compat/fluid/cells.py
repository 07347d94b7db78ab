"""Recurrent cells, the loop over them, and the decoders that they serve."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from piragua._src.compat.fluid.calling import op
from piragua._src.compat.fluid.images import dropout
from piragua._src.control.scan import scan
from piragua._src.core import dtypes
from piragua._src.core.names import unique_name
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Tensor
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.recurrent import swap_unless
from piragua._src.nn.parameter import ParamAttr
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.exponential import sigmoid
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.nn.cells import gates
from piragua._src.ops.slicing import concat
from piragua._src.ops.trigonometry import tanh

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "rnn"]

Activation = Callable[[Tensor], Tensor] | None


def _suffixed(attr: Any, suffix: str) -> Any:
    is_named = isinstance(attr, ParamAttr) and attr.name is not None
    return dataclasses.replace(attr, name=f"{attr.name}{suffix}") if is_named else attr


class _Unit(Layer):
    """One step of a cell. It makes its parameters when it first sees an input."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, dtype)
        self._full_name = unique_name(f"{name_scope}/{type(self).__name__}")
        self._width, self._attrs = hidden_size, (param_attr, bias_attr)
        self._gate, self._activation = gate_activation or sigmoid, activation or tanh

    def _linear(self, stem: str, count: int, input: Tensor, state: Tensor) -> Tensor:
        joined, names = concat([input, state], 1), (f"{stem}_weight", f"{stem}_bias")
        if names[0] not in self._parameters:
            shapes = [joined.shape[1], count * self._width], [count * self._width]
            for is_bias in (False, True):
                attr = _suffixed(self._attrs[is_bias], stem)
                made = self.create_parameter(shapes[is_bias], attr, self._dtype, is_bias)
                self.add_parameter(names[is_bias], made)
        return joined @ self._parameters[names[0]] + self._parameters[names[1]]


class BasicGRUUnit(_Unit):
    """One step of a GRU."""

    def forward(self, input: Tensor, pre_hidden: Tensor) -> Tensor:
        """Return the next state."""
        reset, update = gates(self._gate(self._linear("_gate", 2, input, pre_hidden)), 2)
        candidate = self._activation(self._linear("_candidate", 1, input, reset * pre_hidden))
        return update * pre_hidden + (1 - update) * candidate


class BasicLSTMUnit(_Unit):
    """One step of an LSTM. Paddle 1 uses tanh and the sigmoid whatever it is told."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype=dtype)
        self._forget_bias = forget_bias

    def forward(self, input: Tensor, pre_hidden: Tensor, pre_cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next state and the next memory."""
        admit, candidate, forget, release = gates(self._linear("", 4, input, pre_hidden), 4)
        memory = pre_cell * sigmoid(forget + self._forget_bias) + sigmoid(admit) * tanh(candidate)
        return tanh(memory) * sigmoid(release), memory


class RNNCell:
    """A step of a recurrence. A subclass defines `call`, and `state_shape` if it needs zeros."""

    state_shape: Any

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Return the outputs and the next states."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Do `call`."""
        return self.call(inputs, states, **kwargs)

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = "float32",
        init_value: float = 0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Return states full of `init_value`, for the batch of `batch_ref`."""

        def filled(lengths: Any) -> Tensor:
            return op(
                "fill_constant_batch_size_like",
                Input=leaves(batch_ref)[0],
                shape=list(lengths) if lengths[0] == -1 else [-1, *lengths],
                dtype=dtype or getattr(self, "state_dtype", "float32"),
                value=init_value,
                input_dim_idx=batch_dim_idx,
            )

        def is_shape(part: Any) -> bool:
            return not isinstance(part, dict) and all(isinstance(x, int) for x in part)

        return tree_map(filled, self.state_shape if shape is None else shape, is_shape)


class GRUCell(RNNCell):
    """A GRU, whose output is its state."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        dtype: Any = "float32",
        name: str = "GRUCell",
    ) -> None:
        self.hidden_size = hidden_size
        settings = param_attr, bias_attr, gate_activation, activation, dtype
        self.gru_unit = BasicGRUUnit(name, hidden_size, *settings)

    @property
    def state_shape(self) -> Any:
        """The shape of a row of the state."""
        return [self.hidden_size]

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Return the next state, twice."""
        state = self.gru_unit(inputs, states, **kwargs)
        return state, state


class LSTMCell(RNNCell):
    """An LSTM, whose states are its output and its memory."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
        name: str = "LSTMCell",
    ) -> None:
        self.hidden_size = hidden_size
        settings = param_attr, bias_attr, gate_activation, activation, forget_bias, dtype
        self.lstm_unit = BasicLSTMUnit(name, hidden_size, *settings)

    @property
    def state_shape(self) -> Any:
        """The shapes of a row of each state."""
        return [[self.hidden_size], [self.hidden_size]]

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Return the output, and the list of it and the memory."""
        state, memory = self.lstm_unit(inputs, *states, **kwargs)
        return state, [state, memory]


def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Tensor | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Return a cell's outputs at all steps, and its states at the end of each sequence."""
    if initial_states is None:
        initial_states = cell.get_initial_states(inputs, batch_dim_idx=int(time_major))
    step, steps = functools.partial(cell.call, **kwargs), swap_unless(time_major, inputs)
    found, states = scan(step, steps, initial_states, sequence_length, is_reverse, False)
    return swap_unless(time_major, found), states


@dataclasses.dataclass
class _Stack:
    """Layers of cells, in one direction or two that meet only at the top."""

    kind: Callable[..., RNNCell]
    name: str
    num_layers: int
    bidirectional: bool
    param_attr: Any
    bias_attr: Any

    def _cell(self, is_reverse: bool, index: int) -> RNNCell:
        side, stem = ("bw", "reverse_layers") if is_reverse else ("fw", "layers")
        weights = _suffixed(self.param_attr, f"_{side}_w_{index}")
        biases = _suffixed(self.bias_attr, f"_{side}_b_{index}")
        return self.kind(weights, biases, name=f"{self.name}_{stem}_{index}")

    def run(
        self, x: Tensor, firsts: list[Any], lengths: Any, drop: Callable[[Tensor], Tensor]
    ) -> list[Tensor]:
        """Return the outputs for [step, batch, feature], and each kind of last state."""
        sides = [False, True][: 1 + self.bidirectional]
        cells = [[self._cell(side, n) for n in range(self.num_layers)] for side in sides]
        tops, lasts = [], {}
        for side, layers in zip(sides, cells, strict=True):
            y = x
            for index, cell in enumerate(layers):
                place, start = index * len(sides) + side, None
                if firsts[0] is not None:
                    shape = self.num_layers * len(sides), -1, firsts[0].shape[-1]
                    start = [unbind(reshape(first, shape))[place] for first in firsts]
                y, lasts[place] = _held(cell, y, start, lengths, side)
                y = drop(y)
            tops.append(y)
        kinds = zip(*(lasts[place] for place in sorted(lasts)), strict=True)
        return [concat(tops, 2), *(stack(list(kind)) for kind in kinds)]


def _held(cell: RNNCell, x: Tensor, start: Any, lengths: Any, is_reverse: bool) -> Any:
    """Return a cell's state after each step, which past a sequence's end stays as it is."""
    start = leaves(start or cell.get_initial_states(x, dtype=x.dtype, batch_dim_idx=1))
    steps = op("range", start=0, end=x.meta.shape[0], step=1, dtype="int64")

    def step(now: list[Tensor], old: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        new = leaves(cell.call(now[0], old if len(old) > 1 else old[0])[1])
        if lengths is not None:
            keep = as_type(reshape(now[1] < as_type(lengths, dtypes.int64), (-1, 1)), x.dtype)
            new = [a * keep + b * (1 - keep) for a, b in zip(new, old, strict=True)]
        return new[0], new

    return scan(step, [x, steps], start, None, is_reverse)


def basic_gru(
    input: Tensor,
    init_hidden: Tensor | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Tensor | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    dtype: Any = "float32",
    name: str = "basic_gru",
) -> tuple[Tensor, ...]:
    """Return the outputs of layers of GRUs, and their last states."""
    settings = {"gate_activation": gate_activation, "activation": activation, "dtype": dtype}
    kind = functools.partial(GRUCell, hidden_size, **settings)
    top, *lasts = _Stack(kind, name, num_layers, bidirectional, param_attr, bias_attr).run(
        swap_unless(not batch_first, input),
        [init_hidden],
        sequence_length,
        lambda x: dropout(x, dropout_prob) if dropout_prob else x,
    )
    return swap_unless(not batch_first, top), *lasts


def basic_lstm(
    input: Tensor,
    init_hidden: Tensor | None,
    init_cell: Tensor | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Tensor | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    forget_bias: float = 1.0,
    dtype: Any = "float32",
    name: str = "basic_lstm",
) -> tuple[Tensor, ...]:
    """Return the outputs of layers of LSTMs, their last states and their last memories."""
    kind = functools.partial(LSTMCell, hidden_size, forget_bias=forget_bias, dtype=dtype)
    drop = functools.partial(dropout, dropout_implementation="upscale_in_train")
    top, *lasts = _Stack(kind, name, num_layers, bidirectional, param_attr, bias_attr).run(
        swap_unless(not batch_first, input),
        [init_hidden, init_cell],
        sequence_length,
        lambda x: drop(x, dropout_prob) if dropout_prob else x,
    )
    return swap_unless(not batch_first, top), *lasts
