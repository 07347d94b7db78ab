"""Paddle's choice among its kernels for attention. All give one result, so it is only a hint."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence

from piragua._src.core.errors import require


class SDPBackend(enum.IntEnum):
    """A kernel for `scaled_dot_product_attention`."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2


@contextlib.contextmanager
def sdpa_kernel(
    backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """Take the hint to use only `backends` in a block. The compiler chooses the kernel here."""
    chosen = backends if isinstance(backends, Sequence) else [backends]
    is_sound = chosen and all(isinstance(each, SDPBackend) for each in chosen)
    require(is_sound, "backends", backends, "an SDPBackend or a list of them")
    yield


def sdp_kernel(
    enable_math: bool = False, enable_flash: bool = True, enable_mem_efficient: bool = True
) -> contextlib.AbstractContextManager[None]:
    """Do `sdpa_kernel` with a switch for each kernel."""
    switches = enable_math, enable_flash, enable_mem_efficient
    return sdpa_kernel([SDPBackend(number) for number, is_on in enumerate(switches) if is_on])
