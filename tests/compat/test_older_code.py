"""Calls that Paddle 2 took and Paddle 3 refuses."""

import operator

import numpy as np
import pytest

import piragua


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "lt", "eq"])
@pytest.mark.parametrize(
    ("left", "right", "joined"),
    [
        ("float32", "int64", "float32"),
        ("int64", "float32", "float32"),
        ("int32", "int64", "int64"),
        ("bool", "float64", "float64"),
    ],
)
def test_operators_take_mixed_dtypes(name, left, right, joined):
    a, b = np.array([3.5, 0, 1]).astype(left), np.array([2.5, 4, 1]).astype(right)
    function = getattr(operator, name)
    found = function(piragua.to_tensor(a), piragua.to_tensor(b))
    np.testing.assert_allclose(found.numpy(), function(a.astype(joined), b.astype(joined)))
    if name in ("add", "sub", "mul"):
        assert found.dtype is getattr(piragua, joined)


def test_a_mask_passes_the_gradient_and_a_program_takes_it_too():
    def masked(x, mask):
        return (x * mask).sum()

    for function in (masked, piragua.jit.to_static(masked, full_graph=True)):
        x = piragua.to_tensor([1.0, 2.0], stop_gradient=False)
        function(x, piragua.to_tensor([True, False])).backward()
        assert x.grad.tolist() == [1, 0]


def test_an_operator_that_has_no_meaning_for_floats_still_refuses():
    with pytest.raises(TypeError, match="float32"):
        piragua.ones([2]) & piragua.ones([2], "int64")


def test_concat_takes_the_results_of_reductions():
    x = piragua.to_tensor([1.0, 2.0], stop_gradient=False)
    joined = piragua.concat([x.sum(), x, x.max()])
    joined.sum().backward()
    assert (joined.tolist(), x.grad.tolist()) == ([3, 1, 2, 2], [2, 3])
    with pytest.raises(ValueError, match="differ"):
        piragua.concat([x.sum(), piragua.ones([1, 1])])


def test_one_element_is_a_number():
    assert (float(piragua.full([1], 2.5)), int(piragua.full([1, 1], 2.5))) == (2.5, 2)


def test_weights_are_loaded_by_sharing_memory():
    weight, loaded = piragua.nn.Linear(2, 1).weight, piragua.ones([2, 1], "float64")
    weight.get_tensor()._share_data_with(loaded.value().get_tensor())
    assert weight.data_ptr() == loaded.data_ptr() != loaded._copy_to("cpu", False).data_ptr()
    loaded.get_tensor()._clear()
    assert (weight.tolist(), weight.stop_gradient, loaded._numel()) == ([[1], [1]], False, 0)
    assert weight._to(dtype="float32").dtype is weight.dtype is piragua.float32


def test_zero_copy_may_be_asked_of_a_tensor():
    assert piragua.Tensor(piragua.to_tensor([1, 2]), zero_copy=True).tolist() == [1, 2]


def test_an_initializer_is_given_the_parameters_block():
    weight = piragua.nn.Linear(1, 2).weight
    piragua.nn.initializer.Constant(3.0)(weight, weight.block)
    assert weight.tolist() == [[3, 3]]


def test_functions_marked_as_dynamic_refuse_programs():
    framework = piragua.base.framework
    strict, lenient = framework.dygraph_only(piragua.abs), framework.non_static_only(piragua.abs)
    x = piragua.to_tensor(-2.0)
    assert strict(x).item() == piragua.jit.to_static(lambda x: lenient(x))(x).item() == 2
    with pytest.raises(AssertionError, match="abs works only in dynamic mode"):
        piragua.jit.to_static(lambda x: strict(x), full_graph=True)(x)


def test_layers_take_their_attributes_by_position():
    conv = piragua.nn.Conv2D(2, 3, 1, 1, 0, 1, 1, "zeros", None, False, "NHWC")
    assert (conv.bias, conv(piragua.ones([1, 4, 4, 2])).shape) == (None, [1, 4, 4, 3])
    for norm in (
        piragua.nn.LayerNorm(2, 0.1, None, False),
        piragua.nn.GroupNorm(1, 2, 0.1, None, False),
    ):
        assert (norm.weight.tolist(), norm.bias) == ([1, 1], None)
    with pytest.raises(TypeError, match="LayerNorm takes 5 arguments, not 6"):
        piragua.nn.LayerNorm(2, 0.1, None, None, "norm", 0)


def test_add_n_takes_losses_with_and_without_an_axis():
    losses = [piragua.full(shape, 2.0, requires_grad=True) for shape in ([], [1])]
    (total := piragua.add_n(losses)).backward()
    assert (total.tolist(), [x.grad.tolist() for x in losses]) == ([4], [1, [1]])


def test_the_program_of_a_function_is_pruned_to_its_outputs():
    specs = [{name: piragua.static.InputSpec([None, 2], name=name) for name in ("a", "unused")}]
    function = piragua.jit.to_static(lambda x: {"y": x["a"] * 2}, specs, full_graph=True)
    ops = function.main_program.clone()._prune(function.outputs).global_block().ops
    assert [op.attrs()["name"] for op in ops if op.name() == "pd_op.data"] == ["a"]


def test_a_module_of_both_tables_has_the_names_of_both():
    from piragua.dataset import common

    assert {"DATA_HOME", "md5file"} <= vars(common).keys()


def test_a_slice_of_unknown_length_is_one_size_of_a_shape(tmp_path):
    def repeated(counts):
        return piragua.expand(piragua.ones([1, 2]), [counts[:1], 2])

    specs = [piragua.static.InputSpec([None], "int64")]
    piragua.jit.save(piragua.jit.to_static(repeated, specs, full_graph=True), str(tmp_path / "m"))
    assert piragua.jit.load(str(tmp_path / "m"))(piragua.to_tensor([3, 5])).shape == [3, 2]
