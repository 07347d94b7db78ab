"""The ops of the tables, called with Paddle's positional arguments."""

import numpy as np
import pytest

import piragua
from piragua import _C_ops, _legacy_C_ops
from piragua._src.compat import c_ops, legacy_c_ops
from piragua._src.formats.table import FORMS, ROWS

X = [[1.0, 2.0], [3.0, 4.0]]
CALLS = [
    (lambda x: _C_ops.sum(x, [1], None, True), [[3], [7]]),
    (lambda x: _C_ops.slice(x, [1], [1], [2], [1], [1]), [2, 4]),
    (lambda x: _C_ops.pad(x, [0, 0, 1, 0], 9.0), [[9, 1, 2], [9, 3, 4]]),
    (lambda x: _C_ops.split_with_num(x, 2, 0)[1], [[3, 4]]),
    (lambda x: _C_ops.topk(x, 1, 0, True, True)[1], [[1, 1]]),
    (lambda x: _C_ops.full_like(x, 7, "int32", piragua.CPUPlace()), [[7, 7], [7, 7]]),
    (lambda x: _C_ops.dropout(x, None, 0.5, True, "downgrade_in_infer", 0, False)[0], [0.5, 1]),
    (lambda x: _legacy_C_ops.reshape2(x, None, "shape", [0, -1, 1])[0][0], [[1], [2]]),
    (lambda x: _legacy_C_ops.elementwise_mul(x, x[0], "axis", 0), [[1, 2], [6, 8]]),
    (lambda x: _legacy_C_ops.split(x, 2, "num", 2, "axis", 1)[1], [[2], [4]]),
]


@pytest.mark.parametrize(("call", "wanted"), CALLS)
def test_a_call_gives_the_same_in_both_modes(call, wanted):
    x = piragua.to_tensor(X)
    assert call(x).tolist() == piragua.jit.to_static(call, full_graph=True)(x).tolist() == wanted


def test_the_tables_name_what_the_ops_have():
    for name, parameters in c_ops._PARAMETERS.items():
        assert set(parameters.split()) <= {"-", *FORMS[name].operands, *FORMS[name].attributes}, (
            name
        )
    for name, slots in legacy_c_ops._SLOTS.items():
        assert {slot for slot in slots.split() if slot[0] != ">"} <= ROWS[name].slots, name
    for name, slots in legacy_c_ops._RESULTS.items():
        assert set(slots.split()) <= {"-", *(x.strip("[]") for x in ROWS[name].outputs)}, name


def test_an_in_place_form_writes_to_its_operand_and_has_a_gradient():
    leaf = piragua.to_tensor(X, stop_gradient=False)
    x = leaf * 1
    assert _C_ops.square_(x) is x
    assert _C_ops.where_(x > 4, x, leaf) is x
    assert _legacy_C_ops.scale_(x, "scale", 2.0) is x
    x.sum().backward()
    assert (x.tolist(), leaf.grad.tolist()) == ([[2, 4], [18, 32]], [[2, 2], [12, 16]])


def test_a_result_is_never_its_operand():
    x = piragua.to_tensor(X)
    _C_ops.assign(x).zero_()
    assert x.tolist() == X


def test_a_legacy_op_fills_the_tensor_that_it_is_given():
    out = piragua.zeros([0])
    assert _legacy_C_ops.fill_constant(out, "value", 3.0, "shape", [2], "dtype", 3) is out
    assert (out.tolist(), out.dtype) == ([3, 3], piragua.int64)


def test_batch_norm_moves_its_statistics():
    mean, variance = piragua.zeros([2]), piragua.ones([2])
    _legacy_C_ops.batch_norm(
        piragua.to_tensor(X), None, None, mean, variance, None, mean, variance, "momentum", 0.5
    )
    np.testing.assert_allclose(mean.numpy(), [1, 1.5])


def test_wrong_numbers_of_arguments_are_refused():
    with pytest.raises(TypeError, match="at most 1"):
        _C_ops.sin(piragua.ones([1]), 2)
    with pytest.raises(TypeError, match="needs shape"):
        _C_ops.full()
