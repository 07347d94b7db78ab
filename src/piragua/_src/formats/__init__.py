"""Paddle's files: programs and their weights. Readers and writers load when they are first used."""

from typing import TYPE_CHECKING

from piragua._src.core.lazy import lazy_submodules

if TYPE_CHECKING:
    from piragua._src.formats.exporting import serialize_program as serialize_program
    from piragua._src.formats.loading import load_model as load_model
    from piragua._src.formats.loading import load_program as load_program
    from piragua._src.formats.methods import load_methods as load_methods
    from piragua._src.formats.methods import save_methods as save_methods
    from piragua._src.formats.model import Model as Model
    from piragua._src.formats.saving import save_program as save_program
else:
    __getattr__, __dir__ = lazy_submodules(
        __name__,
        Model="model",
        load_methods="methods",
        load_model="loading",
        load_program="loading",
        save_methods="methods",
        save_program="saving",
        serialize_program="exporting",
    )
