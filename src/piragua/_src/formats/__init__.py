"""Paddle's files: programs and their weights."""

from piragua._src.formats.exporting import serialize_program
from piragua._src.formats.loading import load_model, load_program
from piragua._src.formats.methods import load_methods, save_methods
from piragua._src.formats.model import Model
from piragua._src.formats.saving import save_program

__all__ = [
    "Model",
    "load_methods",
    "load_model",
    "load_program",
    "save_methods",
    "save_program",
    "serialize_program",
]
