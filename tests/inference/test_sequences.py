"""A model with sequences is one plan, whatever their lengths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from piragua import inference
from tests.formats.legacy import tagger
from tests.kernels.harness import nothing_compiled


def create(paths, is_compiled=True):
    config = inference.Config(*paths)
    config.switch_ir_optim(is_compiled)
    return inference.create_predictor(config)


def predict(predictor, ids, lod):
    handle = predictor.get_input_handle("ids")
    handle.copy_from_cpu(np.array(ids, "int64").reshape(-1, 1))
    handle.set_lod(lod)
    predictor.run()
    handles = map(predictor.get_output_handle, predictor.get_output_names())
    return [(handle.copy_to_cpu(), handle.lod()) for handle in handles]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return tagger().save(tmp_path_factory.mktemp("tagger"))


def assert_agree(compiled, reference, ids, lod):
    pairs = zip(predict(compiled, ids, lod), predict(reference, ids, lod), strict=True)
    for (array, levels), (expected, expected_levels) in pairs:
        assert_allclose(array, expected, 1e-4, 1e-5, strict=True)
        assert levels == expected_levels


def test_new_lengths_go_straight_to_the_plan(paths, monkeypatch):
    reference, compiled = create(paths, False), create(paths)
    assert_agree(compiled, reference, [1, 2, 3], [[0, 3]])
    monkeypatch.setattr(compiled, "_run_on_tensors", None)
    with nothing_compiled():
        assert_agree(compiled, reference, [4], [[0, 1]])
        assert_agree(compiled, reference, range(9), [[0, 0, 4, 9, 9]])


def test_other_levels_and_no_rows(paths):
    reference, compiled = create(paths, False), create(paths)
    assert_agree(compiled, reference, range(5), [[0, 2, 5]])
    assert_agree(compiled, reference, range(5), [[0, 1, 3], [0, 2, 3, 5]])
    assert_agree(compiled, reference, range(5), [[0, 3, 3], [0, 1, 4, 5]])
    assert_agree(compiled, reference, [], [[0, 0, 0]])


@pytest.mark.parametrize(
    ("ids", "lod", "message"),
    [
        ([1, 2, 3], [[0, 2]], "must rise from 0 to 3"),
        ([1, 2, 3], [[1, 3]], "must rise from 0 to 3"),
        ([1, 2, 3], [[0, 4, 3]], "must rise from 0 to 3"),
        ([1, 2, 3], [[]], "must rise from 0 to 3"),
        ([1, 2, 3], [[0, 3], [0, 1, 3]], "must rise from 0 to 2"),
        ([1, 2, 3], [], "no LoD"),
        ([1, 2, 99], [[0, 3]], "range"),
    ],
)
def test_bad_input_is_refused_after_a_good_run(paths, ids, lod, message):
    predictor = create(paths)
    expected = predict(predictor, [1, 2, 3], [[0, 3]])
    with pytest.raises((ValueError, IndexError), match=message):
        predict(predictor, ids, lod)
    np.testing.assert_equal(predict(predictor, [1, 2, 3], [[0, 3]]), expected)
