import pytest

import piragua
from piragua import static


@pytest.fixture
def main():
    """Static mode with new default programs, whose parameters do not outlive the test."""
    program, before = static.Program(), set(static.global_scope().local_var_names())
    piragua.enable_static()
    with static.program_guard(program, static.Program()):
        yield program
    piragua.disable_static()
    static.global_scope().erase(set(static.global_scope().local_var_names()) - before)


@pytest.fixture
def run(main):
    """Run the default main program, or another, with keywords as the feed."""

    def call(*fetches, program=None, **feed):
        return static.Executor().run(program, feed, list(fetches))

    return call
