"""Slots and attributes of legacy ops that are honoured or refused, and never passed over."""

import numpy as np
import pytest

import piragua as paddle
from tests.formats.legacy import Legacy

X = np.full((40, 50), 2, "float32")


def model_of(kind, to="y", **given):
    model = Legacy()
    model.feed("x", X.shape)
    model.op(kind, to, **given)
    return model.fetch("y")


@pytest.mark.parametrize(
    ("kind", "given", "named"),
    [
        ("matmul", {"Y": "x", "head_number": 2}, "matmul.head_number"),
        ("frobenius_norm", {"dim": [0], "out_dtype": 6}, "frobenius_norm.out_dtype"),
        ("relu", {"fuse_activation": "tanh"}, "relu.fuse_activation"),
        ("fused_softplus", {"fuse_activation": "novel"}, "fuse_activation 'novel'"),
        ("fused_transpose", {"axis": [1, 0], "output_data_type": "int8"}, "output_data_type"),
        ("dropout", {"Seed": "x", "is_test": False}, "seed tensor"),
    ],
)
def test_what_is_not_served_is_refused_by_name(kind, given, named):
    with pytest.raises(NotImplementedError, match=named):
        model_of(kind, X="x", **given).run(X)


def test_an_attribute_does_not_pass_for_a_slot_of_its_name():
    model = model_of("softmax", X="x", axis=0)
    model.block.ops[1].attrs.add(name="X", type=0, i=1)
    with pytest.raises(NotImplementedError, match=r"softmax\.X"):
        model.run(X)


@pytest.mark.parametrize(
    ("kind", "given", "fixing"),
    [
        ("randint", {"shape": [50], "low": 0, "high": 99}, {"seed": 7}),
        ("randperm", {"n": 50}, {"seed": 7}),
        ("gaussian_inplace", {"X": "x"}, {"seed": 7}),
        ("dropout", {"X": "x", "is_test": False}, {"fix_seed": True, "seed": 0}),
    ],
)
def test_a_seed_fixes_the_draws(kind, given, fixing):
    def repeats(model):
        return np.array_equal(*(model.run(X)[0] for _ in range(2)))

    to = {"out" if kind == "gaussian_inplace" else "Out": "y"}
    assert repeats(model_of(kind, to, **given, **fixing))
    assert not repeats(model_of(kind, to, **given))


def test_draws_have_the_mean_that_their_settings_give():
    paddle.seed(0)
    (waits,) = model_of("exponential", X="x", **{"lambda": 4.0}).run(X)
    assert waits.mean() == pytest.approx(0.25, abs=0.03)
    (shares,) = model_of("dirichlet", Alpha="x").run(X)
    np.testing.assert_allclose(shares.sum(1), 1, 1e-5)
    assert shares.std() == pytest.approx(0.0139, abs=0.002)


def test_a_py_layer_runs_its_first_block():
    model = model_of("pylayer", Input="x", blocks=[1, 2])
    for number, kind in ((1, "square"), (2, "teleport")):
        model.block = model.desc.blocks.add(idx=number, parent_idx=0)
        model.op(kind, "y", X="x")
    np.testing.assert_array_equal(model.run(X)[0], X**2)
