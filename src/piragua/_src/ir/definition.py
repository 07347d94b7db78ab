"""What the IR knows of the op that an operation applies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piragua._src.core.meta import Meta


class Definition:
    """An op, or what the compiler puts in the place of some. `dispatch.OpDef` is the usual kind."""

    name: str  # as a Program prints it
    effects: frozenset[str] = frozenset()  # without any, it may be dropped, merged or folded
    is_view = False  # whether results may share memory with the first operand
    # It says what a Program or a block takes or gives, so it stays even when nothing uses it.
    is_interface = False

    @functools.cached_property
    def label(self) -> str:
        """Its name without the dialect, as messages give it."""
        return self.name.rpartition(".")[2]

    def checked_attributes(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Return attributes that were read from text, as an operation holds them."""
        return attrs

    def infer(self, operands: Sequence[Any], attrs: Mapping[str, object]) -> Sequence[Meta] | None:
        """Return the Metas of the results, or None if the operands' Metas do not decide them."""
        return None

    def replay(
        self,
        operands: tuple[Any, ...],
        attrs: tuple[Any, ...],
        blocks: Sequence[Callable[..., Any]],
    ) -> Sequence[Any]:
        """Return the results as tensors. An operation's blocks come as Python functions."""
        raise NotImplementedError(self.name)
