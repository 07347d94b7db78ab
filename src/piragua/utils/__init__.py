"""Odds and ends."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules

__getattr__, __dir__ = _lazy_submodules(__name__)
