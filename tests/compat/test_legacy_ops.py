"""Ops called by their names in a `.pdmodel`, and the checks that go with them."""

import numpy as np
import pytest
from piragua.common_ops_import import LayerHelper, check_variable_and_dtype

import piragua
from piragua import _legacy_C_ops as ops
from piragua.static import InputSpec

BOXES = [[[0.0, 0, 10, 10], [1, 0, 10, 10], [20, 20, 30, 30]]]
SCORES = [[[0.9, 0.8, 0.7]]]
LIMITS = {
    "background_label": -1,
    "score_threshold": 0.1,
    "nms_top_k": 10,
    "keep_top_k": 10,
    "nms_threshold": 0.5,
    "nms_eta": 1.0,
    "normalized": True,
}
KEPT = [[0, 0.9, 0, 0, 10, 10], [0, 0.7, 20, 20, 30, 30]]


def suppress(boxes, scores):
    helper = LayerHelper("multiclass_nms3", **locals())
    out, count = (helper.create_variable_for_type_inference(x) for x in (boxes.dtype, "int32"))
    inputs = {"BBoxes": boxes, "Scores": scores}
    helper.append_op("multiclass_nms3", inputs, {"Out": out, "NmsRoisNum": count}, LIMITS)
    return out, count


def test_attributes_follow_the_inputs_in_pairs():
    x = piragua.to_tensor([1.0, 3.0, 2.0], stop_gradient=False)
    values, order = ops.argsort(x, "axis", 0, "descending", True)
    values[0].backward()
    assert (values.tolist(), order.tolist(), x.grad.tolist()) == ([3, 2, 1], [1, 2, 0], [0, 1, 0])


def test_an_input_may_be_none():
    pairs = [each for pair in LIMITS.items() for each in pair]
    tensors = map(piragua.to_tensor, (BOXES, SCORES))
    out, index, count = ops.multiclass_nms3(*tensors, None, *pairs)
    np.testing.assert_allclose(out.numpy(), KEPT)
    assert (index.tolist(), count.tolist()) == ([[0], [2]], [2])


def test_lists_of_results_come_in_paddles_order():
    rois = piragua.to_tensor([[0.0, 0, 300, 300], [0, 0, 8, 8]])
    levels = "min_level", 3, "max_level", 4, "refer_level", 4, "refer_scale", 224
    found, restore, counts = ops.distribute_fpn_proposals(
        rois, piragua.to_tensor([2], "int32"), 2, 2, *levels, "pixel_offset", False
    )
    assert [level[0, 2].item() for level in found] == [8, 300]
    assert (restore.tolist(), [count.item() for count in counts]) == ([[1], [0]], [1, 1])


def test_a_helper_adds_an_op_that_is_saved(tmp_path):
    specs = [InputSpec([1, None, 4]), InputSpec([1, 1, None])]
    piragua.jit.save(piragua.jit.to_static(suppress, specs), str(tmp_path / "m"))
    for function in (suppress, piragua.jit.load(str(tmp_path / "m"))):
        out, count = function(*map(piragua.to_tensor, (BOXES, SCORES)))
        np.testing.assert_allclose(out.numpy(), KEPT)
        assert count.tolist() == [2]


def test_unknown_ops_and_attributes_are_refused_by_name():
    with pytest.raises(NotImplementedError, match="my_op"):
        LayerHelper("my_op").append_op("my_op")
    with pytest.raises(NotImplementedError, match=r"argsort\.sideways"):
        ops.argsort(piragua.ones([2]), "axis", 0, "descending", True, "sideways", True)


def test_arguments_are_checked_only_in_programs():
    def checked(x):
        check_variable_and_dtype(x, "x", ["float64"], "mine")
        return x

    assert checked("anything") == "anything"
    with pytest.raises(TypeError, match=r"mine: the dtype of x .* not float32"):
        piragua.jit.to_static(checked, full_graph=True)(piragua.ones([1]))
