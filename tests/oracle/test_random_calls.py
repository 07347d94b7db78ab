"""Random calls give the same in real Paddle and in piragua. `compare.py` runs other seeds."""

import collections
from pathlib import Path

from tests.oracle.differential.compare import COUNT, differences
from tests.oracle.differential.known import KNOWN


def test_every_difference_is_a_known_one():
    accepted = collections.Counter()
    found = list(differences(0, COUNT, accepted))
    assert not found, "\n".join(map(str, found))
    assert accepted.total() > COUNT * 2 / 3
    assert [name for name, count in accepted.items() if not count] == []


def test_every_known_difference_is_in_the_docs():
    text = (Path(__file__).parents[2] / "docs" / "differences.md").read_text("utf-8")
    assert [known.row for known in KNOWN if known.row not in text] == []
