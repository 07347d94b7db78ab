"""Where packages look for the state of mixed precision."""

from piragua._src.amp.casting import amp_global_state as amp_global_state
from piragua._src.amp.casting import amp_state as amp_state
from piragua._src.amp.casting import auto_cast as auto_cast
