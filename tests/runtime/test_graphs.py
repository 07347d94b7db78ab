"""Which runs of a GPU's plan are captured as graphs."""

import random

from piragua._src.runtime import graphs


def run(kept, all_addresses):
    """Return how many of the runs were captured, and how many launched a graph."""
    captured = []

    def capture():
        captured.append(True)
        return object()

    found = [kept.for_run((addresses,), capture) for addresses in all_addresses]
    return len(captured), sum(graph is not None for graph in found)


def test_a_loop_settles_on_a_graph_for_each_set_of_addresses():
    kept = graphs.Graphs()
    assert run(kept, [*range(24)] * 50)[0] == 24
    assert run(kept, [*range(24)] * 100) == (0, 2400)


def test_more_sets_than_it_keeps_settle_too():
    kept = graphs.Graphs()
    run(kept, [*range(100)] * 50)
    assert run(kept, [*range(100)] * 50) == (0, 50 * graphs.MAX_GRAPHS)


def test_addresses_that_soon_change_are_hardly_captured():
    choose = random.Random(0).randrange
    captures, _ = run(graphs.Graphs(), [step // 4 + choose(3) for step in range(4000)])
    assert captures <= 10


def test_new_addresses_that_last_get_a_graph_after_a_bad_start():
    kept = graphs.Graphs()
    run(kept, [step // 3 for step in range(300)])
    assert run(kept, [-1] * 2 * graphs.PERIOD)[1] > graphs.PERIOD
