"""Checked downloads."""

from piragua._src.download import *
from piragua._src.download import one_for_each_host as _get_unique_endpoints  # noqa: F401
from piragua._src.download import unpack as _decompress  # noqa: F401
