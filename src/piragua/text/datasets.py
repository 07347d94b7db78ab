"""Published data sets for the classic tasks."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.text.corpora import *
from piragua._src.text.roles import *
from piragua._src.text.tables import *
from piragua._src.text.translation import *

_list_names(globals())
