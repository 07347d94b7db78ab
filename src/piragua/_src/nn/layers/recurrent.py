"""Layers that run cells over the steps of a padded batch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from piragua._src.control.recurrent import run_cells
from piragua._src.control.scan import scan, zip_map
from piragua._src.core.errors import SettingError
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Tensor
from piragua._src.nn.containers import LayerList
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.cells import GRUCell, LSTMCell, SimpleRNNCell, mode_of
from piragua._src.ops.shapes import swap_axes
from piragua._src.ops.slicing import concat

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "SimpleRNN"]

_DIRECTIONS = {"forward": 1, "bidirect": 2, "bidirectional": 2}
_CELLS: dict[str, Callable[..., Layer]] = {
    "LSTM": LSTMCell,
    "GRU": GRUCell,
    "RNN_TANH": SimpleRNNCell,
    "RNN_RELU": functools.partial(SimpleRNNCell, activation="relu"),
}


def swap_unless(time_major: bool, tree: Any) -> Any:
    """Return tensors with the axes batch and step exchanged, unless `time_major`."""
    return tree if time_major else tree_map(lambda x: swap_axes(x, 0, 1), tree)


def _over_steps(
    cell: Any, inputs: Any, states: Any, lengths: Any, major: bool, reverse: bool, kwargs: Any
) -> tuple[Any, Any]:
    if states is None:
        states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=int(major))
    step, steps = functools.partial(cell, **kwargs), swap_unless(major, inputs)
    outputs, finals = scan(step, steps, states, lengths, reverse, zeroes_padding=False)
    return swap_unless(major, outputs), finals


class RNN(Layer):
    """Runs any cell over time. Past `sequence_length` the states stay, but outputs go on."""

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        """Return the outputs of all steps and the last states. The cell gets `kwargs`."""
        options = self.time_major, self.is_reverse, kwargs
        return _over_steps(self.cell, inputs, initial_states, sequence_length, *options)


class BiRNN(Layer):
    """Runs one cell forwards and one backwards, and joins their outputs on the last axis."""

    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        if cell_fw.input_size != cell_bw.input_size:
            found = f"{cell_fw.input_size} and {cell_bw.input_size}"
            raise ValueError(f"BiRNN: the cells need one input_size, not {found}")
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        """Return the outputs of all steps, and the last states of the two cells."""
        firsts = (None, None) if initial_states is None else initial_states
        if len(firsts) != 2:
            raise SettingError(f"BiRNN: needs the initial states of 2 cells, not {len(firsts)}")
        (ahead, last_ahead), (back, last_back) = (
            _over_steps(cell, inputs, first, sequence_length, self.time_major, reverse, kwargs)
            for cell, first, reverse in zip(
                (self.cell_fw, self.cell_bw), firsts, (False, True), strict=True
            )
        )
        return zip_map(lambda a, b: concat([a, b], -1), ahead, back), (last_ahead, last_back)


class RNNBase(LayerList):
    """Layers of built-in cells. A weight is both `0.cell.weight_ih` and `weight_ih_l0`."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        if direction not in _DIRECTIONS:
            raise ValueError(f"direction must be one of {list(_DIRECTIONS)}, not {direction!r}")
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.num_directions = num_layers, _DIRECTIONS[direction]
        self.time_major, self.dropout, self.proj_size = time_major, dropout, proj_size
        self.state_components = 2 if mode == "LSTM" else 1
        options = {"weight_ih_attr": weight_ih_attr, "weight_hh_attr": weight_hh_attr}
        options |= {"bias_ih_attr": bias_ih_attr, "bias_hh_attr": bias_hh_attr}
        options |= {"proj_size": proj_size} if proj_size else {}
        for layer in range(num_layers):
            width = self.num_directions * (proj_size or hidden_size) if layer else input_size
            make = functools.partial(_CELLS[mode], width, hidden_size, **options)
            if self.num_directions == 1:
                self.append(RNN(make(), False, time_major))
            else:
                self.append(BiRNN(make(), make(), time_major))
        kinds = ["weight_ih", "weight_hh"]
        kinds += [kind for kind in ("bias_ih", "bias_hh") if options[f"{kind}_attr"] is not False]
        suffixes = ["", "_reverse"][: self.num_directions]
        names = [f"{k}_l{n}{end}" for n in range(num_layers) for end in suffixes for k in kinds]
        # With a projection or a bias switched off, these names slip against the parameters. They
        # do so in Paddle's files too.
        for name, parameter in zip(names, self.parameters(), strict=False):
            setattr(self, name, parameter)

    def flatten_parameters(self) -> None:
        """Do nothing: the weights need not lie together in memory."""

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """Return the outputs of all steps, and the last states as [cell, batch, width]."""
        cells = [cell._cell() for layer in self for cell in layer._sub_layers.values()]
        outputs, finals = run_cells(
            swap_unless(self.time_major, inputs),
            cells,
            self.num_directions,
            None if initial_states is None else leaves(initial_states),
            sequence_length,
            self.dropout if self.training else 0,
            self.training,
        )
        return swap_unless(self.time_major, outputs), tuple(finals) if finals[1:] else finals[0]

    def extra_repr(self) -> str:
        """Return the sizes, and the settings that were changed."""
        usual = {"num_layers": 1, "time_major": False, "dropout": 0}
        changed = [f"{k}={getattr(self, k)}" for k in usual if getattr(self, k) != usual[k]]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class SimpleRNN(RNNBase):
    """Layers of `SimpleRNNCell`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(mode_of(activation), *layout, *attrs)
        self.activation = activation


class LSTM(RNNBase):
    """Layers of `LSTMCell`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("LSTM", *layout, *attrs, proj_size)


class GRU(RNNBase):
    """Layers of `GRUCell`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("GRU", *layout, *attrs)
