"""Build Programs op by op, and run them."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.static.spec import InputSpec as InputSpec

__getattr__, __dir__ = _lazy_submodules(__name__)
