"""Ops called by the names and attributes that they have in a `.pdmodel`, through the op table."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from piragua._src.core.trees import as_list
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.formats.legacy_reader import step_of
from piragua._src.formats.model import UnsupportedOps
from piragua._src.formats.rows import LegacyOp
from piragua._src.formats.table import ROWS
from piragua._src.ops.basic import detach
from piragua._src.ops.creation import zeros


def run_op(
    kind: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], version: int = 2_006_002
) -> dict[str, Any]:
    """Return the op's results by the names of their slots, as that version of Paddle gives them."""
    if kind not in ROWS:
        raise NotImplementedError(f"piragua has no op named {kind!r}")
    unsupported = UnsupportedOps()
    slots = {name: as_list(given) for name, given in inputs.items() if given is not None}
    step = step_of(kind, LegacyOp(slots, {}, dict(attrs), version), kind, unsupported)
    unsupported.report(kind)
    results = step.function(*step.args, **step.keywords)
    names = (name.removesuffix("[]") for name in ROWS[kind].outputs)
    return dict(zip(names, results if isinstance(results, tuple) else [results], strict=False))


class LayerHelper:
    """Adds an op by its name. The op runs at once, or joins the Program that is being built."""

    def __init__(self, layer_type: str, /, **arguments: Any) -> None:
        self.layer_type, self.kwargs = layer_type, arguments
        self._without_gradient = weakref.WeakValueDictionary[int, Tensor]()

    def input_dtype(self, input_param_name: str = "input") -> Any:
        """Return the dtype of one of the arguments."""
        return as_list(self.kwargs[input_param_name])[0].dtype

    def create_variable_for_type_inference(
        self, dtype: Any, stop_gradient: bool = False, shape: Any = None
    ) -> Tensor:
        """Return a tensor for `append_op` to fill. The op decides its shape."""
        tensor = zeros([0], dtype)
        if stop_gradient:
            self._without_gradient[id(tensor)] = tensor
        return tensor

    def _results(
        self, kind: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]
    ) -> dict[str, Any]:
        return run_op(kind, inputs, attrs)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """Give the tensors in `outputs` the results of the op `type`."""
        results = self._results(type, inputs or {}, attrs or {})
        for name, targets in (outputs or {}).items():
            if name in results:  # other slots hold what Paddle's gradient kernels need
                for target, value in zip(as_list(targets), as_list(results[name]), strict=True):
                    is_cut = id(target) in self._without_gradient
                    overwrite(target, detach(value) if is_cut else value, rebind=True)
