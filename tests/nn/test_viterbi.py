"""Viterbi decoding, against a search of every path."""

import itertools

import numpy as np
import pytest

import piragua


@pytest.mark.parametrize("has_ends", [True, False])
@pytest.mark.parametrize("is_traced", [False, True])
def test_it_finds_the_best_path(has_ends, is_traced):
    random = np.random.default_rng(0)
    emissions, moves, lengths = random.normal(size=(3, 5, 4)), random.normal(size=(4, 4)), [4, 1, 3]
    decoder = piragua.text.ViterbiDecoder(piragua.to_tensor(moves), has_ends)
    decoder = piragua.jit.to_static(decoder, full_graph=True) if is_traced else decoder
    scores, paths = decoder(piragua.to_tensor(emissions), piragua.to_tensor(lengths))
    for row, length in enumerate(lengths):
        score, path = max(
            (
                emissions[row, range(length), tags].sum()
                + sum(moves[pair] for pair in itertools.pairwise(tags))
                + has_ends * (moves[-1, tags[0]] + moves[-2, tags[-1]]),
                tags,
            )
            for tags in itertools.product(range(4), repeat=length)
        )
        assert paths[row].tolist() == [*path, 0, 0, 0][:4]
        assert scores[row].item() == pytest.approx(score)
