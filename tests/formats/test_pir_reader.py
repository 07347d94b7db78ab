"""What Paddle's own exports hold, and piragua's never do."""

import itertools
import json

import numpy as np
import pytest

import piragua as paddle
from piragua._src.dispatch.tracer import trace
from piragua._src.formats.table import FORMS
from piragua._src.ops import arrays
from piragua._src.ops.nn.resize import resize
from piragua._src.runtime.interpreter import Interpreter

X = np.float32([[1, 2], [3, 4]])


def op(kind, operands, results, regions=(), **attrs):
    """Return an op as JSON. Only the types of inputs are read, so all values get one type."""
    kinds = {"dtype": "1.a_dtype"}
    described = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [2, 2]]}
    return {
        "#": kind if "." in kind else f"1.{kind}",
        "I": [{"%": number} for number in operands],
        "O": [{"%": number, "TT": described} for number in results],
        "A": [{"N": key, "AT": {"#": kinds.get(key, ""), "D": x}} for key, x in attrs.items()],
        "regions": list(regions),
    }


def region(ops, args=()):
    return {"blocks": [{"args": [{"#": number} for number in args], "ops": ops}]}


@pytest.fixture
def loaded(tmp_path):
    """Load a model of the input 1, whose last op gives the output."""

    def load(*ops):
        fetch = op("fetch", [ops[-1]["O"][-1]["%"]], [99], name="y", col=0)
        program = {"regions": [region([op("data", [], [1], name="x"), *ops, fetch])]}
        text = json.dumps({"base_code": {"version": 4}, "program": program})
        (tmp_path / "model.json").write_text(text)
        return paddle.jit.load(tmp_path / "model")

    return load


def test_results_that_only_a_gradient_needs_may_be_unpacked(loaded):
    model = loaded(
        op("0.combine", [1, 1], [2]),
        op("einsum", [2], [3, 4, 5], equation="ij,jk->ik"),
        op("0.split", [4], [6, 7]),
        op("assign", [3], [8]),
    )
    np.testing.assert_array_equal(model(paddle.to_tensor(X)), X @ X)


def test_a_variable_that_a_loop_defines_has_the_dtype_that_the_body_gives(loaded):
    body = [
        op("full", [], [5], shape=[], value=False, dtype="bool"),
        op("cast", [1], [6], dtype="int32"),
        op("2.yield", [5, 6], []),
    ]
    model = loaded(
        op("full", [], [2], shape=[], value=True, dtype="bool"),
        op("full", [], [3], shape=[], value=0.0, dtype="float32"),
        op("while", [2, 3], [4], [region(body, [-1])]),
    )
    np.testing.assert_array_equal(model(paddle.to_tensor(X)).numpy(), np.int32(X), strict=True)


def test_a_py_layer_runs_forward_and_refuses_a_gradient(loaded):
    forward = region([op("square", [1], [3]), op("2.yield", [3], [])])
    model = loaded(op("pylayer", [1], [2], [forward], backward_function_id=7))
    y = model(paddle.to_tensor(X, stop_gradient=False))
    np.testing.assert_array_equal(y.numpy(), X * X)
    with pytest.raises(ValueError, match="PyLayer, whose backward Paddle does not save"):
        y.backward()


@pytest.mark.parametrize(("start", "end"), [(0, 2), (1, 99), (-3, -1), (2, 1)])
def test_slices_of_an_array(start, end):
    def sliced(x):
        array = arrays.create_array(x.dtype)
        for index in range(4):
            array = arrays.array_write(array, x * index, index)
        part = FORMS["slice_array"].function(array, [start], [end])
        part = arrays.array_write(part, x * 9, arrays.array_length(part))
        element = FORMS["slice_array_dense"].function(array, [start])
        return [arrays.array_to_tensor(part, 0, True)[0], element]

    one = paddle.ones([])
    part, element = Interpreter(trace(sliced, {"x": one.meta}))(one)
    assert part.tolist() == [*range(4)[start:end], 9]
    assert element.item() == range(4)[start]


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_a_computed_scale_resizes_as_a_constant_one(method):
    x = paddle.sin(paddle.arange(40.0)).reshape([1, 2, 5, 4])
    function = FORMS[f"{method}_interp"].function
    factors = [(1.5, 2.75), (0.25, 0.5), (1.125, 1.125)]
    for scales, corners, align_mode in itertools.product(factors, (False, True), (0, 1)):
        options = {"interp_method": method, "align_corners": corners, "align_mode": align_mode}
        scale = paddle.to_tensor(scales)
        program = trace(
            lambda x, scale, options=options: [function(x, None, None, scale, **options)],
            {"x": x.meta, "scale": scale.meta},
        )
        size, mode = (int(5 * scales[0]), int(4 * scales[1])), method.removeprefix("bi")
        expected = resize(x, size, mode, corners, align_mode, scales, False)
        np.testing.assert_allclose(Interpreter(program)(x, scale)[0], expected, 1e-5, 1e-5)


def test_an_op_of_onednn_is_its_namesake_unless_it_has_a_fusion(loaded):
    hints = {"data_format": "AnyLayout", "mkldnn_data_type": "float32"}
    turned = op("onednn_op.transpose", [1], [2], perm=[1, 0], **hints)
    fused = op("onednn_op.fc", [2, 1, 0], [3], fuse_activation="sqrt", fused_output_scale=2.0)
    np.testing.assert_allclose(loaded(turned, fused)(paddle.to_tensor(X)), 2 * (X.T @ X) ** 0.5)
    with pytest.raises(NotImplementedError, match=r"fc\.fuse_activation"):
        loaded(op("fc", [1, 1, 0], [2], fuse_activation="sqrt"))


def test_select_input_takes_the_operand_that_its_first_one_names(loaded):
    model = loaded(
        op("max", [1, 0], [2], keepdim=False),
        op("cast", [2], [3], dtype="int32"),
        op("square", [1], [4]),
        op("select_input", [3, 1, 4], [5]),
    )
    np.testing.assert_allclose(model(paddle.to_tensor(X / 8)), X / 8)
    np.testing.assert_allclose(model(paddle.to_tensor(X / 4)), (X / 4) ** 2)


def test_an_op_may_overwrite_a_variable_that_has_no_value(loaded):
    model = loaded(op("square", [1], [2]), op("assign_out_", [2, 50], [3]), op("abs", [50], [4]))
    np.testing.assert_allclose(model(paddle.to_tensor(X)), X**2)


def test_sizes_with_an_axis_and_without_one_may_be_stacked(loaded):
    model = loaded(
        op("max", [1, 0], [2], keepdim=False),
        op("full", [], [3], shape=[1], value=7, dtype="float32"),
        op("0.combine", [2, 3], [4]),
        op("stack", [4], [5], axis=0),
    )
    assert model(paddle.to_tensor(X)).tolist() == [[4], [7]]
