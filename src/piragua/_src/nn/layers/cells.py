"""Recurrent cells, which take one step at a time."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.nests import is_sequence
from piragua._src.core.trees import leaves, tree_map, with_leaves
from piragua._src.dispatch import Tensor, devices
from piragua._src.nn.initializers import Constant, Uniform
from piragua._src.nn.layer import Layer
from piragua._src.ops.basic import meta_of
from piragua._src.ops.creation import full
from piragua._src.ops.nn.cells import GATE_COUNTS, Cell

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


class RNNCellBase(Layer):
    """The base of cells. `forward(inputs, states)` gives a step's outputs and the new states."""

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Return states that are nested as `shape` is, for a batch as large as `batch_ref` has."""
        batch = meta_of(leaves(batch_ref)[0], "batch_ref").shape[batch_dim_idx]
        shapes = _with_batch(self.state_shape if shape is None else shape, batch)
        try:
            kinds = leaves(self.state_dtype if dtype is None else dtype)
        except NotImplementedError:
            kinds = [dtypes.default_float()]
        makers = leaves(shapes)
        pairs = zip(makers, kinds * len(makers) if len(kinds) == 1 else kinds, strict=True)
        return with_leaves(shapes, [make(init_value, kind) for make, kind in pairs])

    @property
    def state_shape(self) -> Any:
        """The shape of each state, without the batch. Subclasses define it."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_shape")

    @property
    def state_dtype(self) -> Any:
        """The dtype of all states, or of each. Without it they have the default dtype."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_dtype")


def _with_batch(shapes: Any, batch: Any) -> Any:
    """Return `shapes` with, for each shape, a function that fills a batch of it."""

    def is_shape(part: Any) -> bool:
        return not (isinstance(part, dict) or any(map(is_sequence, part)))

    def filler(shape: Any) -> Any:
        rest = shape[1:] if shape and shape[0] == -1 else shape
        return lambda value, dtype: devices.freed(full([batch, *rest], value, dtype))

    return tree_map(filler, shapes, is_shape)


class _GatedCell(RNNCellBase):
    """What the three built-in cells share."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, attrs: list[Any], proj_size: int = 0
    ) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"{type(self).__name__}: hidden_size must be over 0: {hidden_size}")
        if not 0 <= proj_size < hidden_size:
            raise ValueError(f"proj_size must be from 0 to below hidden_size, not {proj_size}")
        self._mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.proj_size, rows = proj_size, GATE_COUNTS[mode] * hidden_size
        self.weight_ih = self._parameter([rows, input_size], attrs[0])
        self.weight_hh = self._parameter([rows, proj_size or hidden_size], attrs[1])
        self.bias_ih = self._parameter([rows], attrs[2])
        self.bias_hh = self._parameter([rows], attrs[3])
        if proj_size:
            self.weight_ho = self._parameter([hidden_size, proj_size], attrs[1])

    def _parameter(self, shape: list[int], attr: Any) -> Any:
        is_bias, bound = len(shape) == 1, self.hidden_size**-0.5
        if attr is not False:
            return self.create_parameter(shape, attr, None, is_bias, Uniform(-bound, bound))
        # Paddle's files hold a parameter that is switched off too: as frozen zeros, or ones.
        frozen = self.create_parameter(shape, None, None, is_bias, Constant(float(not is_bias)))
        frozen.stop_gradient = True
        return frozen

    def _cell(self) -> Cell:
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        return Cell(self._mode, *weights, self.weight_ho if self.proj_size else None)

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        """Return the output for `inputs` [batch, input_size], and the new states."""
        cell, old = self._cell(), self.get_initial_states(inputs) if states is None else states
        if len(leaves(old)) != (count := 1 + (self._mode == "LSTM")):
            raise ValueError(f"{type(self).__name__} has {count} states, not {len(leaves(old))}")
        output, new = cell.advance(cell.project(inputs), leaves(old))
        return output, tuple(new) if count > 1 else new[0]

    @property
    def state_shape(self) -> Any:
        """The shape of the hidden state and, for an LSTM, that of its memory."""
        hidden = (self.proj_size or self.hidden_size,)
        return (hidden, (self.hidden_size,)) if self._mode == "LSTM" else hidden

    @property
    def state_dtype(self) -> Any:
        """The dtype of the weights."""
        return self.weight_hh.dtype

    def extra_repr(self) -> str:
        """Return the sizes."""
        activation = ", activation=relu" if self._mode == "RNN_RELU" else ""
        return f"{self.input_size}, {self.hidden_size}{activation}"


def mode_of(activation: str) -> str:
    """Return the mode of a simple cell."""
    if activation not in ("tanh", "relu"):
        raise ValueError(f"activation must be 'tanh' or 'relu', not {activation!r}")
    return f"RNN_{activation.upper()}"


class SimpleRNNCell(_GatedCell):
    """Elman's cell: the activation of a linear map of the input and the state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = [weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr]
        super().__init__(mode_of(activation), input_size, hidden_size, attrs)
        self.activation = activation


class LSTMCell(_GatedCell):
    """An LSTM cell with the states (hidden, memory). `proj_size` narrows the hidden one."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = [weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr]
        super().__init__("LSTM", input_size, hidden_size, attrs, proj_size)


class GRUCell(_GatedCell):
    """A gated recurrent unit. Its reset gate acts after the matmul with the state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = [weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr]
        super().__init__("GRU", input_size, hidden_size, attrs)
