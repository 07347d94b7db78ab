"""Signatures that are worked out when they are read. Making all took a quarter of the import."""

from __future__ import annotations

import inspect
from collections.abc import Callable


class _DeferredSignature(inspect.Signature):
    __slots__ = ("_make",)
    _make: Callable[[], inspect.Signature]

    def __getattr__(self, name: str) -> object:
        if name not in inspect.Signature.__slots__:
            raise AttributeError(name)
        made = self._make()
        super().__init__(list(made.parameters.values()), return_annotation=made.return_annotation)
        return getattr(self, name)


def deferred(make: Callable[[], inspect.Signature]) -> inspect.Signature:
    """Return the signature that `make` will give."""
    signature = object.__new__(_DeferredSignature)
    signature._make = make
    return signature
