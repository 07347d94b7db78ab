"""Private methods of Paddle's tensors that packages call as they load and move weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import gpu
from piragua._src.dispatch import Tensor, devices, wrap
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.ops.creation import clone, placed
from piragua._src.static.scopes import DenseTensor, ScopeVariable
from piragua._src.tensor.attach import extends_tensor


def _rebind(target: Tensor, source: Tensor) -> None:
    with using(tracer=None, grad_enabled=False):
        overwrite(target, source, rebind=True)


def _release(x: Tensor) -> None:
    """Free the memory. The tensor is left without elements."""
    _rebind(x, wrap(np.zeros(0, x.dtype.numpy)))


class TensorStorage(DenseTensor):
    """The memory of a tensor."""

    def _share_data_with(self, other: DenseTensor) -> None:
        _rebind(self.tensor, other.tensor)

    def _clear(self) -> None:
        _release(self.tensor)


class _Holder(ScopeVariable):
    def get_tensor(self) -> TensorStorage:
        return TensorStorage(self._tensor)


class _Members(Tensor):
    _clear = _clear_data = _release

    @property
    def block(self) -> Any:
        """The main Program's block, which older code hands to an initializer."""
        from piragua._src.static.program import default_main_program  # most scripts need none

        return default_main_program().global_block()

    def value(self) -> ScopeVariable:
        """Return the variable that holds this tensor."""
        return _Holder(self)

    def get_tensor(self) -> DenseTensor:
        """Return its memory. Writing to that changes this tensor."""
        return TensorStorage(self)

    def _share_buffer_to(self, other: Tensor) -> None:
        _rebind(other, self)

    def _copy_to(self, place: Any, blocking: bool = True) -> Tensor:
        return placed(clone(self.detach()), place)

    def _to(self, device: Any = None, dtype: Any = None, blocking: bool | None = None) -> Tensor:
        if device is not None:
            devices.move(self, devices.chosen(device))
        if dtype is not None:
            _rebind(self, self.detach().astype(dtype))
        return self

    def _numel(self) -> int:
        return self._array.size

    def _md5sum(self) -> str:
        import hashlib

        return hashlib.md5(gpu.to_host(self._array).tobytes(), usedforsecurity=False).hexdigest()


def attach_private_members() -> None:
    """Give them to `Tensor`."""
    extends_tensor(_Members)
