"""`summary` and `flops`: what each layer holds and does, from one run of the network."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from piragua._src.core.errors import require_type
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.jit import function
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers import activation, common, conv, norm, pooling
from piragua._src.ops.creation import zeros
from piragua._src.static.spec import InputSpec


@contextlib.contextmanager
def _watching(net: Layer, hook: Callable[[Any, Any, Any], None]) -> Iterator[None]:
    """Evaluate eagerly, with `hook` on every layer, and then leave the network as it was."""
    require_type(net, Layer, "net must be a Layer")
    with contextlib.ExitStack() as undo, using(tracer=None, grad_enabled=False):
        for layer in net.sublayers(include_self=True):
            undo.callback(setattr, layer, "training", layer.training)
            undo.callback(layer.register_forward_post_hook(hook).remove)
        undo.callback(function.enable_to_static, function._enabled)
        function.enable_to_static(False)
        net.eval()
        yield


def _example(size: Any, dtype: Any = None) -> Any:
    """Return zeros for a shape or a spec, and a list of them for a list of those."""
    if isinstance(size, InputSpec):
        size, dtype = size.shape, dtype or size.dtype
    size = [size] if isinstance(size, int) else size
    if any(isinstance(item, (list, tuple, InputSpec)) for item in size):
        dtypes = dtype if isinstance(dtype, (list, tuple)) else [dtype] * len(size)
        return [_example(*pair) for pair in zip(size, dtypes, strict=True)]
    dtype = dtype[0] if isinstance(dtype, (list, tuple)) else dtype
    return zeros([1 if length in (None, -1) else length for length in size], dtype)


def _shapes(tree: Any) -> str:
    tree = tree[0] if isinstance(tree, tuple) and len(tree) == 1 else tree
    return str(tree_map(lambda x: list(x.meta.shape) if isinstance(x, Tensor) else None, tree))


def _size(x: Tensor) -> int:
    return x._array.size


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(map(_size, parameters))


def _row(layer: Layer, inputs: Any, output: Any) -> list[Any]:
    return [layer.full_name(), _shapes(inputs), _shapes(output), _count(layer.parameters(False))]


def _print_table(rows: Sequence[Sequence[Any]], *more_columns: str) -> None:
    from rich import box, console, table

    counts = [table.Column(name, justify="right") for name in ("Parameters", *more_columns)]
    listing = table.Table("Layer", "Input shape", "Output shape", *counts, box=box.SIMPLE_HEAD)
    for row in rows:
        listing.add_row(*(f"{cell:,}" if isinstance(cell, int) else cell for cell in row))
    console.Console(markup=False, emoji=False, width=200).print(listing)


def summary(
    net: Layer, input_size: Any = None, dtypes: Any = None, input: Any = None
) -> dict[str, int]:
    """Print each layer's shapes, and return `total_params` and `trainable_params`.

    `input_size` is a shape or an InputSpec, or a list of them. `input` is one argument for `net`.
    """
    if input_size is None and input is None:
        raise ValueError("summary: needs an input_size or an input")
    rows = []

    def note(layer: Layer, inputs: Any, output: Any) -> None:
        if layer._parameters or not layer._sub_layers:
            rows.append(_row(layer, inputs, output))

    with _watching(net, note):
        made = [input] if input is not None else _example(input_size, dtypes)
        net(*made if isinstance(made, list) else [made])
    total = _count(net.parameters())
    trainable = _count(x for x in net.parameters() if not x.stop_gradient)
    _print_table(rows)
    print(f"Total params: {total:,}\nTrainable params: {trainable:,}")
    print(f"Non-trainable params: {total - trainable:,}")
    print(f"Params size (MB): {sum(x._array.nbytes for x in net.parameters()) / 2**20:.2f}")
    return {"total_params": total, "trainable_params": trainable}


def _operations(layer: Any, x: Any, y: Any) -> int:
    """Return Paddle's count for one call. A multiplication with its addition is one operation."""
    match layer:
        case conv.Conv1D() | conv.Conv2D() | conv.Conv3D():
            return _size(y) * (math.prod(layer.weight.shape[1:]) + (layer.bias is not None))
        case conv.Conv1DTranspose() | conv.Conv2DTranspose() | conv.Conv3DTranspose():
            channels, _, *window = layer.weight.shape
            taps = channels // layer._groups * math.prod(window)
            return _size(y) * (taps + (layer.bias is not None))
        case common.Linear():
            return _size(y) * layer.weight.shape[0]
        case norm.BatchNorm() | norm.BatchNorm2D():
            return 2 * _size(y)
        case (
            activation.LeakyReLU() | pooling.AvgPool1D() | pooling.AvgPool2D() | pooling.AvgPool3D()
        ):
            return _size(y)
        case (
            pooling.AdaptiveAvgPool1D() | pooling.AdaptiveAvgPool2D() | pooling.AdaptiveAvgPool3D()
        ):
            window = [a // b for a, b in zip(x[0].shape, y.shape, strict=True)]
            return _size(y) * (math.prod(window) + 1)
    return 0


def flops(
    net: Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Callable[[Any, Any, Any], None]] | None = None,
    print_detail: bool = False,
) -> int:
    """Return the operations of convolutions, linear layers, batch norms and average pooling.

    `custom_ops` gives a class a function `(layer, inputs, output)` that adds to `layer.total_ops`.
    """
    rows = []

    def note(layer: Any, inputs: Any, output: Any) -> None:
        if custom := (custom_ops or {}).get(type(layer)):
            layer.total_ops = zeros([1], "int64")
            try:
                custom(layer, inputs, output)
                rows.append([*_row(layer, inputs, output), int(layer.total_ops)])
            finally:
                del layer.total_ops
        elif not layer._sub_layers:
            rows.append([*_row(layer, inputs, output), _operations(layer, inputs, output)])

    with _watching(net, note):
        net(_example(input_size))
    if print_detail:
        _print_table(rows, "Flops")
    total = sum(row[-1] for row in rows)
    print(f"Total Flops: {total}     Total Params: {_count(net.parameters())}")
    return total
