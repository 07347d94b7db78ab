"""The switch between eager and static mode. Programs only load when it is first thrown."""

from __future__ import annotations

from piragua._src.core.names import release_parameter_names
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import devices
from piragua._src.dispatch.state import state


def in_dynamic_mode() -> bool:
    """Tell whether ops run at once, and are not added to a Program."""
    return state.tracer is None


@side_effect
def enable_static() -> None:
    """From now on, add the ops of this thread and of new ones to the default main program."""
    _choose(is_static=True)


def disable_static(place: object = None) -> None:
    """From now on, run ops at once, and make tensors in `place` if that is given."""
    if place is not None:
        devices.set_current(devices.chosen(place))
    if state.tracer is not None and state.tracer.is_static_mode:
        release_parameter_names()  # as in Paddle, each spell of eager mode has names of its own
    _choose(is_static=False)


def _choose(is_static: bool) -> None:
    from piragua._src.static.program import modes

    modes.choose(is_static)
