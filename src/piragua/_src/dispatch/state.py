"""What decides how an op call is handled."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

# Every OpDef, by its name in a Program.
OPS: dict[str, Any] = {}


class _State(threading.local):
    tracer: Any = None  # the Tracer that records calls, or None to run them at once
    grad_enabled: bool = True
    tuned: bool = True  # whether eager ops may use generated kernels, or only reference ones
    convert: Any = None  # under `to_static`, rewrites the `forward` that a Layer is about to call
    amp: Any = None  # under `auto_cast`, makes each call, on operands that it may convert
    saved_hooks: Any = None  # the functions that pack and unpack what the tape saves
    receivers: Any = None  # during `backward`, the leaves' receivers that have had a gradient


state = _State()


@contextlib.contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Change this thread's `tracer` or `grad_enabled` for the length of a block."""
    before = {name: getattr(state, name) for name in settings}
    vars(state).update(settings)
    try:
        yield
    finally:
        vars(state).update(before)
