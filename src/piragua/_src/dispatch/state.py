"""What decides how an op call is handled."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

# Every OpDef, by its name in a Program.
OPS: dict[str, Any] = {}
# Called by each thread when it first reads its state.
ON_NEW_THREAD: list[Callable[[], None]] = []


class _State(threading.local):
    tracer: Any = None  # the Tracer that records calls, or None to run them at once
    grad_enabled: bool = True
    tuned: bool = True  # whether eager ops may use generated kernels, or only reference ones
    convert: Any = None  # under `to_static`, rewrites the `forward` that a Layer is about to call
    amp: Any = None  # under `auto_cast`, makes each call, on operands that it may convert
    saved_hooks: Any = None  # the functions that pack and unpack what the tape saves
    calls: Any = None  # while a shortcut is being learnt, the list of the ops that have run
    receivers: Any = None  # during `backward`, the leaves' receivers that have had a gradient

    def __init__(self) -> None:
        for function in ON_NEW_THREAD:
            function()


state = _State()


class using:
    """Change this thread's `tracer` or `grad_enabled` for the length of a block."""

    __slots__ = ("_before", "_settings")

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        self._before = {name: getattr(state, name) for name in self._settings}
        state.__dict__.update(self._settings)

    def __exit__(self, *exception: object) -> None:
        state.__dict__.update(self._before)
