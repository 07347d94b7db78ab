"""The kernel registry: the only code that asks which device a call is for."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import tree_map
from piragua._src.dispatch.traits import Tag


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A function that computes an op on arrays, and the calls that it serves. None serves all.

    It takes the op's operands and attributes in order. As keyword-only parameters it may also ask
    for `out_meta`, and for the Meta of an operand `x` as `x_meta`. As `xp` it gets NumPy or CuPy,
    to make arrays with.
    """

    function: Callable[..., Any]
    backend: str | None = None
    layout: Layout | None = None
    dtypes: Collection[DType] | None = None
    is_from_user: bool = False  # it then wins over ours, and the compiler must not replace it

    @functools.cached_property
    def _wanted(self) -> list[str]:
        if not inspect.isfunction(self.function):
            return []
        parameters = inspect.signature(self.function).parameters.values()
        return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]

    def bound(self, metas: Mapping[str, object]) -> Callable[..., Any]:
        """Return the function with the Metas that it asks for filled in."""
        wanted = {name: metas[name] for name in self._wanted}
        return functools.partial(self.function, **wanted) if wanted else self.function

    def for_call(self, tags: Tag, backend: str, metas: Mapping[str, object]) -> Callable[..., Any]:
        """Return the function that takes the arrays of `backend`."""
        if backend == "cpu":
            return self.bound({**metas, "xp": np})
        if self.backend is None and Tag.HOST_KERNEL in tags:
            return functools.partial(_through_host, self.bound({**metas, "xp": np}))
        return self.bound({**metas, "xp": gpu.cupy()})


def _through_host(function: Callable[..., Any], *args: object) -> Any:
    return function(*tree_map(gpu.to_host, args))  # the dispatcher brings the results back


def choose(kernels: Sequence[Kernel], backend: str, meta: Meta) -> Kernel | None:
    """Return the most recently registered kernel for an operand that `meta` describes."""
    for kernel in reversed(kernels):
        if (
            kernel.backend in (None, backend)
            and kernel.layout in (None, meta.layout)
            and (kernel.dtypes is None or meta.dtype in kernel.dtypes)
        ):
            return kernel
    return None
