"""Odds and ends."""

import typing as _typing

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.core.nests import *
from piragua._src.utils.requirements import *

if _typing.TYPE_CHECKING:
    from piragua.utils import dlpack as dlpack
    from piragua.utils import unique_name as unique_name

__getattr__, __dir__ = _lazy_submodules(__name__)
