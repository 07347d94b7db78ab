"""The class of a DataLoader's iterators, under the name that packages test for."""

from piragua._src.data.loader import Epoch as _Epoch

_DataLoaderIterBase = _Epoch
