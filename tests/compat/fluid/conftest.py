import pytest

import piragua
from piragua import fluid
from piragua._src.compat.fluid.modes import script


@pytest.fixture(autouse=True)
def fresh_script(monkeypatch):
    """Each test has Programs, names and a scope of its own, and leaves eager mode behind."""
    monkeypatch.setattr(script, "is_eager", False)
    programs = fluid.program_guard(fluid.Program(), fluid.Program())
    with programs, fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        yield
    piragua.disable_static()
