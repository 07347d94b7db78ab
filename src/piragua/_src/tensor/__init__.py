"""What users see of a `Tensor`. It is attached once, and serves eager and symbolic tensors."""

from __future__ import annotations

from typing import Any

from piragua._src.tensor import (  # noqa: F401
    conversion,
    deferred,
    diagonals,
    dlpack,
    gradients,
    items,
    making,
    placement,
    printing,
    properties,
    random_fills,
    writing,
)
from piragua._src.tensor.attach import attach_functions
from piragua._src.tensor.in_place import attach_in_place_forms


def derive_from(namespace: dict[str, Any]) -> None:
    """Make methods of a public module's functions, and add their in-place forms to it."""
    attach_functions(namespace)
    namespace.update(attach_in_place_forms(namespace))
