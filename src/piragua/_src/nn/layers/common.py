"""Linear maps, embeddings, dropout, reshaping and distances."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.keywords import public_method
from piragua._src.dispatch.state import state, using
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.stateless import Stateless, alias_of, settings
from piragua._src.ops.basic import meta_of
from piragua._src.ops.nn import dropout
from piragua._src.ops.nn.distance import cosine_similarity, pairwise_distance
from piragua._src.ops.nn.embedding import embedding
from piragua._src.ops.nn.linear import bilinear, linear
from piragua._src.ops.shapes import flatten, unflatten

__all__ = [
    "AlphaDropout",
    "Bilinear",
    "CosineSimilarity",
    "Dropout",
    "Dropout2D",
    "Dropout3D",
    "Embedding",
    "FeatureAlphaDropout",
    "Flatten",
    "Identity",
    "Linear",
    "PairwiseDistance",
    "Unflatten",
]


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        """Return `input`."""
        return input


class Linear(Layer):
    """`x @ weight + bias`, with `weight` [in_features, out_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        """Return the features of `input`, which are on its last axis, transformed."""
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        """Return the sizes."""
        rows, columns = self.weight.meta.shape
        return settings(in_features=rows, out_features=columns, dtype=self._dtype, name=self.name)


class Bilinear(Layer):
    """`x1 @ weight[k] @ x2 + bias[0, k]` for each output `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        self._weight_attr, self._bias_attr, self._name = weight_attr, bias_attr, name
        self._in1_features, self._in2_features = in1_features, in2_features
        self._out_features = out_features
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Return the outputs for each pair of rows."""
        return bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        """Return the sizes."""
        sizes = settings(in1_features=self._in1_features, in2_features=self._in2_features)
        rest = settings(out_features=self._out_features, dtype=self._dtype, name=self._name)
        return f"{sizes}, {rest}"


class Embedding(Layer):
    """A table of vectors, looked up by id. The row `padding_idx` stays zero."""

    padding_idx = alias_of("_padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or dtypes.default_float().label)
        self._num_embeddings, self._embedding_dim = self._size = [num_embeddings, embedding_dim]
        if min(self._size) <= 0:
            raise ValueError(f"Embedding: both sizes must be positive, not {self._size}")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(
                f"Embedding: padding_idx {padding_idx} is outside {num_embeddings} rows"
            )
        if _weight is not None and list(meta_of(_weight, "_weight").shape) != self._size:
            raise AssertionError(f"Embedding: _weight must have the shape {self._size}")
        self._padding_idx, self._max_norm, self._norm_type = padding_idx, max_norm, norm_type
        self._sparse, self._scale_grad_by_freq = sparse, scale_grad_by_freq
        self._weight_attr, self._name = weight_attr, name
        if _weight is None:
            self.weight = self.create_parameter(self._size, weight_attr, self._dtype, device=device)
        else:
            self.weight = _weight
        if weight_attr is None or _weight is not None:
            self.weight.stop_gradient = _freeze
        if padding_idx is not None and state.tracer is None:
            with using(grad_enabled=False):
                self.weight[padding_idx] = 0.0

    @public_method()
    def forward(self, x: Tensor) -> Tensor:
        """Return the vector for each id in `x`."""
        options = (self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq)
        return embedding(x, self.weight, self._padding_idx, *options)

    def extra_repr(self) -> str:
        """Return the sizes and the options."""
        padding = "" if self._padding_idx is None else f"padding_idx={self._padding_idx}, "
        rest = settings(
            sparse=self._sparse, scale_grad_by_freq=self._scale_grad_by_freq, name=self._name
        )
        return f"{self._num_embeddings}, {self._embedding_dim}, {padding}{rest}"


class Dropout(Stateless, calls=dropout.dropout, shows="p axis mode name inplace"):
    """In training, zeroes each element, or each index of `axis`, with probability `p`."""

    p: Any = 0.5
    inplace: bool = False
    axis: Any = None
    mode: str = "upscale_in_train"
    name: str | None = None


class Dropout2D(Stateless, calls=dropout.dropout2d):
    """In training, zeroes each channel of images with probability `p`."""

    p: float = 0.5
    data_format: str = "NCHW"
    name: str | None = None


class Dropout3D(Stateless, calls=dropout.dropout3d):
    """In training, zeroes each channel of volumes with probability `p`."""

    p: float = 0.5
    data_format: str = "NCDHW"
    name: str | None = None


class AlphaDropout(Stateless, calls=dropout.alpha_dropout):
    """The dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""

    p: float = 0.5
    name: str | None = None


class FeatureAlphaDropout(Stateless, calls=dropout.feature_alpha_dropout):
    """`AlphaDropout` of whole channels."""

    p: float = 0.5
    name: str | None = None


class Flatten(Stateless, calls=flatten, shows=""):
    """Merges the axes from `start_axis` to `stop_axis`."""

    start_axis: int = 1
    stop_axis: int = -1


class Unflatten(Stateless, calls=unflatten):
    """Splits `axis` into `shape`."""

    axis: int
    shape: Any
    name: str | None = None


class CosineSimilarity(Stateless, calls=cosine_similarity, dim="axis"):
    """The cosine of the angle between two tensors along `axis`."""

    axis: int = 1
    eps: float = 1e-8

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Return the cosines."""
        return cosine_similarity(x1, x2, self.axis, self.eps)


class PairwiseDistance(
    Stateless, calls=pairwise_distance, shows="p epsilon? keepdim? name", eps="epsilon", norm="p"
):
    """The norm of order `p` of the difference of two tensors, along their last axis."""

    p: float = 2.0
    epsilon: float = 1e-6
    keepdim: bool = False
    name: str | None = None

    @public_method(x1="x", x2="y")
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the distances."""
        return pairwise_distance(x, y, self.p, self.epsilon, self.keepdim)
