"""The one place where a model's weights, and all that is made from them, are found by key."""

from __future__ import annotations

import weakref
from typing import Any, TypeAlias

import numpy as np

Bytes: TypeAlias = "np.ndarray[tuple[int, ...], np.dtype[np.uint8]]"


class WeightStore:
    """Lets all that run one model share each array.

    A key says how an array was made from the model's weights, so it is the same in every process.
    The store keeps nothing alive: an array goes with the last Program or plan that uses it.
    """

    def __init__(self, is_private: bool = False) -> None:
        self.is_private = is_private  # whether it serves one literal, rather than a model
        self.filter_bytes = 0  # of its 3×3 and 5×5 filters, which bounds what is made of them
        # The `Constant` of each key. That class needs the IR, which a store does not.
        self.constants: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._arrays: weakref.WeakValueDictionary[str, Bytes] = weakref.WeakValueDictionary()

    def __contains__(self, key: str) -> bool:
        return key in self._arrays

    def __reduce__(self) -> tuple[object, ...]:
        return WeightStore, (self.is_private,), {"filter_bytes": self.filter_bytes}

    @property
    def nbytes(self) -> int:
        """The size of all the arrays that are in use."""
        return sum(size for _, size in self.keys_by_address())

    def find(self, key: str) -> Bytes | None:
        """Return the bytes of `key`, if something still uses them."""
        return self._arrays.get(key)

    def share(self, key: str, array: np.ndarray[Any, Any]) -> Bytes:
        """Return the bytes of `key`. Unless they are in use already, they are those of `array`."""
        # NumPy makes a view refer to the owner of the memory. Behind a memoryview it cannot find
        # that, so each view keeps this very array, and with it the entry.
        given = np.frombuffer(array.reshape(-1).view(np.uint8).data, np.uint8)
        return self._arrays.setdefault(key, given)

    def keys_by_address(self) -> dict[tuple[int, int], str]:
        """Return the key of each array that is in use, by its address and its size in bytes."""
        references = self._arrays.valuerefs()  # a copy, since other threads may add to them
        arrays = {reference.key: reference() for reference in references}
        return {(x.ctypes.data, x.nbytes): key for key, x in arrays.items() if x is not None}
