"""The back ends, and the choice between them."""

from __future__ import annotations

import functools

from piragua._src.codegen import target
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.backends.cpu import CpuBackend


def for_device(device: int | None) -> Backend | None:
    """Return the back end of a GPU or, for None, of the host. An unknown processor has none."""
    machine = target.host() if device is None else target.cuda(device)
    return None if machine is None else for_target(machine)


@functools.cache
def for_target(machine: target.Target) -> Backend:
    """Return the back end of a target, which need not be this machine."""
    if not machine.is_gpu:
        return CpuBackend(machine)
    from piragua._src.compiler.backends.cuda import CudaBackend  # most processes never need it

    return CudaBackend(machine)
