"""From Python functions to Programs, and Programs to and from files."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.jit.function import enable_to_static as enable_to_static
from piragua._src.jit.function import to_static as to_static
from piragua._src.jit.libraries import ignore_module as ignore_module
from piragua._src.jit.libraries import not_to_static as not_to_static
from piragua._src.jit.logs import set_code_level as set_code_level
from piragua._src.jit.logs import set_verbosity as set_verbosity
from piragua._src.jit.saving import load as load
from piragua._src.jit.saving import save as save
from piragua._src.jit.translated import TranslatedLayer as TranslatedLayer

__getattr__, __dir__ = _lazy_submodules(__name__)
