"""The helper with which scripts write layers of their own, from ops that they name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from piragua._src.compat import legacy_ops
from piragua._src.compat.fluid import calling
from piragua._src.compat.fluid.losses import crf_cost
from piragua._src.compat.fluid.measures import chunk_eval
from piragua._src.compat.fluid.weights import with_bias
from piragua._src.core import dtypes
from piragua._src.core.names import unique_name
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Tensor
from piragua._src.nn.parameter import ParamAttr, make_parameter

_CHUNK_RESULTS = (
    *("Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks"),
)


def _crf(
    Emission: Tensor, Transition: Tensor, Label: Tensor, Length: Any = None, is_test: bool = False
) -> dict[str, Tensor]:
    return {"LogLikelihood": crf_cost(Emission, Transition, Label, Length)}


def _chunks(
    Inference: Tensor, Label: Tensor, SeqLength: Any = None, **attrs: Any
) -> dict[str, Tensor]:
    found = chunk_eval(Inference, Label, seq_length=SeqLength, **attrs)
    return dict(zip(_CHUNK_RESULTS, found, strict=True))


# The ops of training, which no model for inference holds and so the legacy table lacks.
_OPS: dict[str, Callable[..., dict[str, Tensor]]] = {
    "linear_chain_crf": _crf,
    "chunk_eval": _chunks,
}


class LayerHelper(legacy_ops.LayerHelper):
    """Adds ops by name, and makes parameters as the layer's arguments say."""

    def __init__(self, layer_type: str, /, **arguments: Any) -> None:
        super().__init__(layer_type, **arguments)
        self.name = arguments.get("name") or unique_name(layer_type)
        self.param_attr = ParamAttr._to_attr(arguments.get("param_attr"))
        self.bias_attr = ParamAttr._to_attr(arguments.get("bias_attr"))

    def _results(
        self, kind: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]
    ) -> dict[str, Any]:
        if kind not in _OPS:
            return super()._results(kind, inputs, attrs)
        return _OPS[kind](
            **{slot: x for slot, each in inputs.items() for x in as_list(each)}, **attrs
        )

    def create_parameter(
        self,
        attr: Any,
        shape: Any,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Any = None,
    ) -> Any:
        """Return a parameter that is named after the layer, or None if `attr` is False."""
        return make_parameter(self.name, shape, attr, dtype, is_bias, default_initializer)

    def append_bias_op(self, input_var: Tensor, dim_start: int = 1, dim_end: Any = None) -> Tensor:
        """Return a tensor plus a new bias over some of its axes."""
        shape = input_var.shape[dim_start:dim_end]
        bias = self.create_parameter(self.bias_attr, shape, input_var.dtype, True)
        return with_bias(input_var, bias, dim_start)

    def append_activation(
        self, input_var: Tensor, act: str | None = None, use_cudnn: Any = None
    ) -> Tensor:
        """Return a tensor after the op that `act` names, by default the layer's."""
        return calling.activated(input_var, act or self.kwargs.get("act"))


class LayerObjectHelper(LayerHelper):
    """The helper of a Layer, which has its name already."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name=name)

    @staticmethod
    def get_default_dtype() -> str:
        """Return the name of the dtype that parameters have by default."""
        return dtypes.default_float().label
