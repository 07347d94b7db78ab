"""The meaning of ProgramDesc ops."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from piragua._src.core.dtypes import float32
from piragua._src.core.meta import Meta
from piragua._src.dispatch import wrap
from piragua._src.formats import load_program, save_program
from piragua._src.formats.forms import same
from tests.formats.legacy import Legacy, dense, dense_result, doubling, run


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def one_op(kind, inputs, outputs=("Out",), version=2006002, lod=(), **attrs):
    """Run one op. The first input is fed, with open sizes, and the others are weights."""
    model, ((first, x), *others) = Legacy(version), inputs.items()
    model.feed(first, [-1, *x.shape[1:]], x.dtype, len(lod))
    for name, array in others:
        model.weight(name, array)
    model.op(kind, {name: name for name in outputs}, **{name: name for name in inputs}, **attrs)
    fed = wrap(x, Meta(x.shape, float32, lod=lod)) if lod else x
    results = model.fetch(*outputs).run(fed)
    return results if len(results) > 1 else results[0]


def test_weights_follow_the_sorted_names():
    x = normal(4, 3)
    assert_allclose(dense().run(x)[0], dense_result(x), 1e-6)


def test_inputs_follow_their_columns():
    model = Legacy()
    for name, column in (("b", 1), ("a", 0)):
        model.declare(name, [1])
        model.op("feed", name, X="feed", col=column)
    assert list(load_program(*model.fetch("a").content()).inputs()) == ["a", "b"]


def test_one_error_lists_all_that_is_missing():
    model = dense()
    model.op("teleport", "a", X="y")
    model.op("levitate", "b", X="y")
    model.op("relu", "c", X="y", novel=1, use_cudnn=True, fuse_relu=False)
    with pytest.raises(NotImplementedError, match=r"ops: levitate, teleport; .*: relu.novel$"):
        model.run()


def test_an_error_names_the_op_in_the_file():
    with pytest.raises(ValueError, match=r"block 0, op 1 \(matmul_v2\)"):
        dense(shape=(-1, 4)).run()


def test_the_operand_of_lower_rank_starts_at_axis():
    x, y = normal(2, 3, 4), normal(3)
    assert_array_equal(one_op("elementwise_sub", {"X": x, "Y": y}, axis=1), x - y[:, None])
    assert_array_equal(one_op("elementwise_sub", {"X": y, "Y": x}, axis=1), y[:, None] - x)


def test_a_tensor_slot_overrides_the_attribute():
    inputs = {"X": normal(2, 6), "Shape": np.int32([3, 4])}
    assert one_op("reshape2", inputs, shape=[-1, -1]).shape == (3, 4)


def test_a_large_integer_is_read_exactly():
    model = Legacy()
    model.op("fill_constant", "y", shape=[1], dtype=3, value=9e15, str_value=str(2**53 + 1))
    assert model.fetch("y").run()[0].tolist() == [2**53 + 1]


@pytest.mark.parametrize(
    ("version", "rounded", "sliced"),
    [(2006002, [1, 3, -1], [-0.5, 2.5, 0.5]), (3003001, [0, 2, 0], [])],
)
def test_the_version_of_the_writer_is_respected(version, rounded, sliced):
    x, bounds = np.float32([0.5, 2.5, -0.5]), {"starts": [2], "ends": [-1], "strides": [-1]}
    assert one_op("round", {"X": x}, version=version).tolist() == rounded
    assert (
        one_op("strided_slice", {"Input": x}, version=version, axes=[0], **bounds).tolist()
        == sliced
    )


def test_an_index_of_minus_one_is_the_last():
    x, bounds = normal(3, 2), {"axes": [0], "starts": [-1], "ends": [0], "decrease_axis": [0]}
    assert_array_equal(one_op("slice", {"Input": x}, **bounds), x[-1])


def test_a_size_may_come_from_an_input_of_unknown_length():
    inputs = {"OutSize": np.int32([3, 5]), "X": normal(1, 1, 2, 2)}
    assert one_op("nearest_interp", inputs, interp_method="nearest").shape == (1, 1, 3, 5)


def test_a_float32_scale_gives_the_size_that_was_meant():
    options = {"scale": [0.7, 0.7], "interp_method": "nearest", "align_corners": False}
    assert one_op("nearest_interp_v2", {"X": normal(1, 1, 10, 20)}, **options).shape[2:] == (7, 14)


@pytest.mark.parametrize(("sign", "trips"), [(1, 3), (-1, 1), (1, 0)])
def test_loops_branches_and_arrays_survive_conversion(sign, trips, tmp_path):
    x, program = sign * np.float32([1, 2]), load_program(*doubling().content())
    save_program(program, tmp_path / "new")
    for each in (program, load_program(tmp_path / "new")):
        y, steps = run(each, x, np.int64([trips]))
        assert_array_equal(y, x * 2**trips + sign)
        assert_array_equal(steps, [x * 2**n for n in range(trips + 1)])


def test_a_reverse_gru_runs_over_each_sequence():
    x, weight, offsets = normal(5, 6), normal(2, 6), (0, 3, 3, 5)
    gates, own = weight.ravel()[:8].reshape(2, 4), weight.ravel()[8:].reshape(2, 2)
    expected = np.zeros((5, 2))
    for start, end in itertools.pairwise(offsets):
        state = np.zeros(2)
        for row in reversed(range(start, end)):
            update, reset = expit(x[row, :4] + state @ gates).reshape(2, 2)
            candidate = np.tanh(x[row, 4:] + (reset * state) @ own)
            expected[row] = state = (1 - update) * state + update * candidate
    inputs = {"Input": x, "Weight": weight}
    assert_allclose(
        one_op("gru", inputs, ["Hidden"], lod=(offsets,), is_reverse=True), expected, 1e-4
    )


def test_an_lstm_stops_at_each_length():
    x, lengths, model = normal(4, 2, 3), np.int32([4, 2]), Legacy()
    weights = {"a": normal(8, 3), "b": normal(8, 2), "c": normal(8), "d": normal(8) / 2}
    model.feed("x", [-1, -1, 3])
    for name, array in {**weights, "zero": np.zeros((1, 2, 2), "float32"), "n": lengths}.items():
        model.weight(name, array)
    slots = {"PreState": ["zero", "zero"], "WeightList": list(weights), "SequenceLength": "n"}
    model.op("rnn", {"Out": "y", "State": ["h", "m"]}, Input="x", mode="LSTM", **slots)
    y, last = model.fetch("y", "h").run(x)
    for row, length in enumerate(lengths):
        state = memory = np.zeros(2)
        for step in range(length):
            total = weights["a"] @ x[step, row] + weights["b"] @ state + weights["c"] + weights["d"]
            admit, forget, candidate, release = total.reshape(4, 2)
            memory = expit(forget) * memory + expit(admit) * np.tanh(candidate)
            state = expit(release) * np.tanh(memory)
            assert_allclose(y[step, row], state, 1e-4)
        assert_allclose(last[0, row], state, 1e-4)
        assert not y[length:, row].any()


@pytest.mark.parametrize("slot", ["last_h", "LastH"])
def test_a_cudnn_lstm_is_an_rnn_with_its_weights_joined(slot):
    shapes = [(8, 3), (8, 2)] * 2 + [(8, 4), (8, 2)] * 2 + [(8,)] * 8
    weights = {f"w{n}": np.roll(normal(*shape), n) for n, shape in enumerate(shapes)}
    others = {"h": normal(4, 1, 2), "c": -normal(4, 1, 2)}
    others["flat"] = np.concatenate([x.ravel() for x in weights.values()])
    model, options = Legacy(), {"Input": "x", "hidden_size": 2, "num_layers": 2, "is_bidirec": True}
    model.feed("x", [-1, 1, 3])
    for name, array in (weights | others).items():
        model.weight(name, array)
    model.op("cudnn_lstm", {"Out": "y", slot: "last"}, InitH="h", InitC="c", W="flat", **options)
    options |= {"PreState": ["h", "c"], "WeightList": list(weights), "mode": "LSTM"}
    model.op("rnn", {"Out": "z", "State": ["end", "memory"]}, **options)
    y, last, z, end = model.fetch("y", "last", "z", "end").run(normal(3, 1, 3))
    assert_array_equal(y, z)
    assert_array_equal(last, end)


@pytest.mark.parametrize("edge", [0.0, 99.0])
def test_if_else_runs_a_block_on_each_part_of_a_batch(edge):
    model, x = Legacy(1008005), normal(5, 1)
    model.feed("x", [-1, 1])
    model.op("fill_constant", "edge", shape=[1], dtype=5, value=edge)
    model.op("greater_than", "mask", X="x", Y="edge")
    for side, bias in (("True", 1.0), ("False", -1.0)):
        top = model.open_block("conditional_block", Cond="mask", is_scalar_condition=False)
        model.op("split_lod_tensor", {f"Out{side}": "part"}, X="x", Mask="mask")
        model.op("scale", side, X="part", bias=bias)
        model.block = top
    model.op("merge_lod_tensor", "y", X="x", Mask="mask", InTrue="True", InFalse="False")
    assert_array_equal(model.fetch("y").run(x)[0], np.where(x > edge, x + 1, x - 1))


def test_select_output_feeds_the_chosen_branch():
    model = Legacy()
    model.feed("x", [2])
    model.feed("which", [1], "int32")
    model.op("select_output", ["a", "b"], X="x", Mask="which")
    model.op("scale", "b", X="b", scale=2.0)
    model.op("select_input", "y", X=["a", "b"], Mask="which")
    assert model.fetch("y").run(np.float32([1, 2]), np.int32([1]))[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("version", "declared", "shape"), [(2004002, [1], (2, 1)), (0, [1], (2, 1)), (0, [], (2,))]
)
def test_before_there_were_scalars_a_result_had_one_axis(version, declared, shape):
    model = Legacy(version)
    model.feed("x", [-1])
    model.declare("first", declared)
    model.declare("sum", declared)
    model.op("slice", "first", Input="x", axes=[0], starts=[0], ends=[1], decrease_axis=[0])
    model.op("reduce_sum", "sum", X="x", reduce_all=True)
    model.op("stack", {"Y": "y"}, X=["first", "sum"], axis=0)
    assert model.fetch("y").run(normal(3))[0].shape == shape


def test_crf_decoding_finds_the_best_of_all_paths():
    scores, table, offsets = normal(5, 3), normal(5, 3)[::-1].copy(), (0, 4, 5)

    def best(rows):
        def total(path):
            moves = sum(table[a + 2, b] for a, b in itertools.pairwise(path))
            return (
                table[0, path[0]] + table[1, path[-1]] + moves + rows[range(len(rows)), path].sum()
            )

        return max(itertools.product(range(3), repeat=len(rows)), key=total)

    inputs = {"Emission": scores, "Transition": table}
    found = one_op("crf_decoding", inputs, ["ViterbiPath"], lod=(offsets,))
    assert found[:, 0].tolist() == [*best(scores[:4]), *best(scores[4:])]


def test_quantizing_uses_the_bit_length_of_an_old_file():
    inputs = {"X": np.float32([0.5, 2.5, 100, -100]), "Scale": np.float32([7])}
    options = {"quant_axis": -1, "bit_length": 4}
    assert one_op("quantize_linear", inputs, ["Y"], **options).tolist() == [0, 2, 7, -8]
    assert one_op("dequantize_linear", inputs, ["Y"], **options).tolist() == inputs["X"].tolist()


def test_yolo_box_centres_an_anchor_on_its_cell():
    inputs = {"X": np.zeros((1, 6, 1, 2), "float32"), "ImgSize": np.int32([[32, 128]])}
    boxes, scores = one_op("yolo_box", inputs, ["Boxes", "Scores"], anchors=[10, 40], class_num=1)
    assert boxes.tolist() == [[[22, 0, 42, 31], [86, 0, 106, 31]]]
    assert scores.tolist() == [[[0.25], [0.25]]]


def test_an_op_cannot_be_declared_twice():
    with pytest.raises(TypeError, match="relu is declared twice"):
        same("relu", abs, "x")
