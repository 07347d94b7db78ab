"""Members of `Tensor` whose modules load on first use: for sparse tensors, signals and sampling."""

from __future__ import annotations

from typing import Any, NoReturn

from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Tensor
from piragua._src.tensor.attach import extends_tensor


def _refuse(member: str) -> NoReturn:
    raise ArgumentError(f"{member} needs a sparse tensor; to_sparse_coo() makes one")


@extends_tensor
class _Deferred(Tensor):
    def stft(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return `signal.stft` of this tensor."""
        from piragua._src.signal import stft

        return stft(self, *args, **kwargs)

    def istft(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return `signal.istft` of this tensor."""
        from piragua._src.signal import istft

        return istft(self, *args, **kwargs)

    def top_p_sampling(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """Return `tensor.top_p_sampling` of these probabilities."""
        from piragua._src.ops.sampling import top_p_sampling

        return top_p_sampling(self, *args, **kwargs)

    def to_sparse_coo(self, sparse_dim: int | None = None) -> Tensor:
        """Return the tensor in COO form, sparse along its first `sparse_dim` axes."""
        from piragua._src.sparse.tensor import from_dense

        return from_dense(self, sparse_dim)

    def to_sparse_csr(self) -> Tensor:
        """Return a matrix, or a batch of them, in CSR form."""
        return self.to_sparse_coo().to_sparse_csr()

    def to_dense(self) -> Tensor:
        """Return the tensor with every element stored."""
        return self

    def is_same_shape(self, y: Tensor) -> bool:
        """Tell whether `y` has this tensor's shape."""
        return self.meta.shape == y.meta.shape

    def values(self) -> Tensor:
        """Return the values of a sparse tensor's entries."""
        _refuse("values")

    def indices(self) -> Tensor:
        """Return the indices of a COO tensor's entries, with a row for each sparse axis."""
        _refuse("indices")

    def crows(self) -> Tensor:
        """Return where each row's entries start in a CSR tensor, and where the last ones end."""
        _refuse("crows")

    def cols(self) -> Tensor:
        """Return the columns of a CSR tensor's entries."""
        _refuse("cols")

    def nnz(self) -> Any:
        """Return the number of a sparse tensor's entries."""
        _refuse("nnz")

    def is_coalesced(self) -> bool:
        """Tell whether a COO tensor's indices are known to be sorted and distinct."""
        _refuse("is_coalesced")

    def coalesce(self, name: str | None = None) -> Tensor:
        """Return a sparse tensor with sorted entries, and those that share an index added up."""
        _refuse("coalesce")
