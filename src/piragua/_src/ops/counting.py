"""Random numbers on a GPU: each is a hash of a key and its position.

So there is no state to set up. The hash is the output function of the SplitMix64 generator.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piragua._src.dispatch import Array, Ints

_STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))


class CountingStream:
    """The methods of NumPy's `Generator` that our kernels use, for the arrays of `xp`."""

    def __init__(self, key: Array, xp: Any) -> None:
        self._seeds, self._xp = np.random.default_rng(key.astype(np.uint64)), xp

    def _bits(self, shape: Ints) -> Array:
        bits = self._xp.arange(math.prod(shape), dtype=np.uint64)
        bits *= _STEP
        bits += self._seeds.integers(2**64, dtype=np.uint64)
        for shift, factor in _ROUNDS:
            bits ^= bits >> np.uint64(shift)
            bits *= factor
        bits ^= bits >> np.uint64(31)
        return bits.reshape(shape)

    def random(self, shape: Ints, dtype: Any = np.float64) -> Array:
        """Return values that are uniform in `[0, 1)`."""
        digits = np.finfo(dtype).nmant + 1
        return (self._bits(shape) >> np.uint64(64 - digits)).astype(dtype) * 2.0**-digits

    def standard_exponential(self, shape: Ints, dtype: Any = np.float64) -> Array:
        """Return exponential values of mean 1."""
        return -np.log1p(-self.random(shape, dtype))

    def standard_normal(self, shape: Ints, dtype: Any) -> Array:
        """Return normal values, by the Box-Muller transform."""
        radius = np.sqrt(2 * self.standard_exponential(shape, dtype))
        return radius * np.cos(math.tau * self.random(shape, dtype))

    def integers(self, low: int, high: int, shape: Ints, dtype: Any) -> Array:
        """Return integers in `[low, high)`, with a bias below `(high - low) / 2**64`."""
        self._seeds.integers(low, high, dtype=dtype)  # it refuses bounds that do not fit
        bits = self._bits(shape)
        above = bits % np.uint64(high - low) if high - low < 2**64 else bits
        return (above + np.uint64(low % 2**64)).view(np.int64).astype(dtype)

    def permutation(self, n: int) -> Array:
        """Return the integers below `n` in a random order."""
        return self._bits((n,)).argsort()
