"""Mixed precision."""

import typing as _typing

from piragua._src.amp.casting import autocast as autocast
from piragua._src.amp.casting import get_autocast_dtype as get_autocast_dtype
from piragua._src.amp.casting import is_autocast_enabled as is_autocast_enabled
from piragua._src.amp.casting import is_bfloat16_supported as is_bfloat16_supported
from piragua._src.amp.casting import is_float16_supported as is_float16_supported
from piragua._src.amp.decorating import decorate as decorate
from piragua._src.amp.scaler import GradScaler as GradScaler
from piragua._src.core.lazy import lazy_submodules as _lazy_submodules

# Importing the submodule now keeps a later import of it from replacing the function.
from piragua.amp.auto_cast import auto_cast as auto_cast

amp_guard = auto_cast
get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype

if _typing.TYPE_CHECKING:
    from piragua.amp import debugging as debugging

__getattr__, __dir__ = _lazy_submodules(__name__)
