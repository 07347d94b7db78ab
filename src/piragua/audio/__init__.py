"""Files, data sets and features of sound."""

from piragua._src.audio.files import info as info
from piragua._src.audio.files import load as load
from piragua._src.audio.files import save as save
from piragua._src.core.lazy import list_names as _list_names
from piragua.audio import backends as backends
from piragua.audio import datasets as datasets
from piragua.audio import features as features
from piragua.audio import functional as functional

_list_names(globals())
