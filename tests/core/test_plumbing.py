"""Trees, errors, names and lazy submodules."""

import collections

import pytest

import piragua
from piragua._src.core.errors import DTypeError, reworded
from piragua._src.core.names import NameGenerator
from piragua._src.core.trees import leaves, with_leaves


def test_a_tree_keeps_its_containers():
    Pair = collections.namedtuple("Pair", "a b")
    tree = [Pair(1, (2,)), collections.OrderedDict(z=3, y=None)]
    rebuilt = with_leaves(tree, "abcd")
    assert leaves(tree) == [1, 2, 3, None] and rebuilt == [("a", ("b",)), {"z": "c", "y": "d"}]
    assert list(map(type, rebuilt)) == list(map(type, tree))


@pytest.mark.parametrize("kind", [DTypeError, IndexError, NotImplementedError])
def test_a_reworded_error_is_caught_as_before(kind):
    error = reworded(kind("b"), "a", "c")
    assert type(error) is kind and str(error) == "abc"


def test_each_stem_is_numbered_on_its_own():
    assert list(map(NameGenerator(), "aba")) == ["a_0", "b_0", "a_1"]


def test_submodules_load_on_first_use():
    assert "regularizer" in dir(piragua) and piragua.regularizer.__name__ == "piragua.regularizer"
    with pytest.raises(AttributeError, match="nothing"):
        _ = piragua.nothing
