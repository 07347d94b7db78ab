"""What ONNX's node tests leave out: unknown sizes, constant settings, and nested graphs."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from piragua._src.formats import load_program
from tests.formats.onnx.reading import assert_agrees, model_of, noise, predicted, predictor_of

WEIGHTS = {"w": noise(4, 4, 3, 3), "b": noise(4)}
_RESIZES = [
    f'<mode="{mode}", coordinate_transformation_mode="{transform}"{more}>'
    for mode, more in [("nearest", ""), ("nearest", ', nearest_mode="floor"'), ("linear", "")]
    for transform in ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
]
IMAGE_NODES = [
    'y = Conv <auto_pad="SAME_LOWER", strides=[2,3]> (x, w, b)',
    "y = Conv <pads=[0,1,2,3], dilations=[2,1]> (x, w)",
    "y = ConvTranspose <strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]> (x, w, b)",
    'y = ConvTranspose <strides=[2,2], auto_pad="SAME_UPPER"> (x, w, b)',
    "y = MaxPool <kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1> (x)",
    "y = MaxPool <kernel_shape=[2,2], dilations=[2,1], strides=[3,2], ceil_mode=1> (x)",
    'y = AveragePool <kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER"> (x)',
    "y = AveragePool <kernel_shape=[3,3], strides=[2,3], pads=[1,0,2,1], ceil_mode=1,"
    " count_include_pad=1> (x)",
    "y = LRN <size=3> (x)",
    'p = Constant <value_ints=[0,0,2,-1,0,0,1,3]> () y = Pad <mode="reflect"> (x, p)',
    "s = Constant <value_ints=[-100]> () e = Constant <value_ints=[-200]> ()"
    " a = Constant <value_ints=[-1]> () y = Slice (x, s, e, a, a)",
    "y, z = Split <axis=3, num_outputs=2> (x)",
    *(
        f"s = Constant <value_floats=[1.,1.,{scales}]> () y = Resize {attributes} (x, , s)"
        for attributes in _RESIZES
        for scales in ("2.,4.", "0.5,1.7")
    ),
]


@pytest.mark.parametrize("nodes", IMAGE_NODES)
def test_an_op_serves_images_of_any_size(nodes):
    model = model_of(f"g (float[N,4,H,W] x) => (float[?,?,?,?] y) {{ {nodes} }}", 19, **WEIGHTS)
    assert_agrees(model, [noise(1, 4, 7, 9)], [noise(2, 4, 10, 6)])


@pytest.mark.parametrize("attributes", _RESIZES[-4:])
def test_an_image_is_resized_to_the_size_of_another(attributes):
    text = f"""g (float[1,2,H,W] x, float[1,2,R,C] like) => (float[1,2,R,C] y) {{
        size = Shape (like)
        y = Resize {attributes} (x, , , size)
    }}"""
    x = noise(1, 2, 5, 6)
    assert_agrees(model_of(text), [x, noise(1, 2, 8, 4)], [x, noise(1, 2, 1, 9)])


def test_an_unknown_length_may_be_zero():
    text = """g (float[N] x) => (bool[1] y) <int64[1] zero = {0}> {
        length = Shape (x)
        y = Equal (length, zero)
    }"""
    assert_agrees(model_of(text), [noise(0)], [noise(2)])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_maximum_of_nothing_is_minus_infinity(is_compiled):
    text = "g (float[2,N] x) => (float[2,1] y) { y = ReduceMax <axes=[1]> (x) }"
    assert_agrees(model_of(text, 13), [noise(2, 3)], [noise(2, 0)], is_compiled=is_compiled)


def test_softmax_before_opset_13_takes_all_later_axes():
    model = model_of("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax (x) }", 11)
    assert_agrees(model, [noise(2, 3, 4)])


SHAPE_ARITHMETIC = """
g (float[N,L] x) => (float[?,?,?] y)
    <int64[1] one = {1}, int64[1] minus = {-1}, int64[1] two = {2}> {
    shape = Shape (x)
    length = Gather (shape, one)
    half = Div (length, two)
    wanted = Concat <axis=0> (half, minus, length)
    is_kept = Equal (wanted, minus)
    target = Where (is_kept, one, wanted)
    y = Expand (x, target)
}"""


def test_shape_arithmetic_leaves_no_ops():
    model = model_of(SHAPE_ARITHMETIC)
    assert_agrees(model, [noise(2, 5)], [noise(3, 8)])
    names = [op.definition.label for op in load_program(model.SerializeToString()).block.ops]
    assert names == ["data", "expand", "fetch"]


LOOP = """
g (int64 most, float[N] x) => (float[N] last, float[?,N] steps) <bool yes = {1}, float top = {9}> {
    last, steps = Loop (most, yes, x) <body = each (int64 i, bool c, float[N] old) => (
        bool again, float[N] new, float[N] step
    ) {
        new = Add (old, x)
        step = Mul (new, w)
        peak = ReduceMax <keepdims=0> (new)
        again = Less (peak, top)
    }>
}"""


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_loop_ends_by_its_count_or_its_condition(is_compiled):
    x = np.float32([1, 2, 0.5])
    model = model_of(LOOP.replace("N", "3"), w=noise(3))
    assert_agrees(model, [2, x], [50, x], [0, x], is_compiled=is_compiled)


def test_branches_may_give_one_name_to_different_weights():
    text = """g (bool c, float[2] x) => (float[2] y) {
        y = If (c) <
            then_branch = a () => (float[2] r) <float[2] w = {1, 2}> { r = Mul (x, w) },
            else_branch = b () => (float[2] r) <float[2] w = {3, 4}> { r = Add (x, w) }
        >
    }"""
    assert_agrees(model_of(text), [True, noise(2)], [False, noise(2)])


def test_a_size_may_choose_between_ranks():
    text = """g (float[2,L] x) => (float[] y) <int64[1] one = {1}> {
        length = Shape <start=1> (x)
        is_one = Equal (length, one)
        y = If (is_one) <
            then_branch = a () => (float[] r) { r = Squeeze (x, one) },
            else_branch = b () => (float[] r) { r = Identity (x) }
        >
    }"""
    assert_agrees(model_of(text), [noise(2, 3)], [noise(2, 1)])


def test_scan_follows_its_axes_and_directions():
    text = """g (float[2] first, float[2,T] x) => (float[2] last, float[2,T] y) {
        last, y = Scan (first, x) <
            num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = each (float[2] old, float[2] now) => (float[2] new, float[2] step) {
                new = Sub (now, old)
                step = Relu (new)
            }
        >
    }"""
    assert_agrees(model_of(text), [noise(2), noise(2, 5)], [noise(2), noise(2, 1)])


def test_a_sequence_of_unknown_length():
    text = """g (float[T,2] x, int64 at) => (float[?,2] y, int64 count) {
        rows = SplitToSequence <keepdims=0> (x)
        doubled = SequenceMap (rows) <body = each (float[2] a) => (float[2] b) { b = Add (a, a) }>
        row = SequenceAt (rows, at)
        longer = SequenceInsert (doubled, row, at)
        shorter = SequenceErase (longer)
        count = SequenceLength (longer)
        y = ConcatFromSequence <axis=0, new_axis=1> (shorter)
    }"""
    assert_agrees(model_of(text), [noise(4, 2), 1], [noise(3, 2), -2])


def test_a_function_takes_its_attributes_from_each_call():
    text = """g (float[3] x) => (float[3] z) {
        y = own.Leak <slope=0.5> (x)
        z = own.Leak (y)
    }
    <domain: "own", opset_import: ["": 18]>
    Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    assert_agrees(model_of(text), [np.float32([-4, 1, -8])])


@pytest.mark.parametrize(
    ("op", "gates", "more"),
    [
        ("LSTM", 4, ", clip=0.7, input_forget=1"),
        ("GRU", 3, ", linear_before_reset=1"),
        ("GRU", 3, ""),
        ("RNN", 1, ', activations=["LeakyRelu", "Softsign"], activation_alpha=[0.3]'),
    ],
)
def test_a_recurrent_layer_heeds_lengths_in_both_directions(op, gates, more):
    text = f"""g (float[T,2,3] x, int32[2] n) => (float[T,2,2,4] y, float[2,2,4] h) {{
        y, h = {op} <hidden_size=4, direction="bidirectional"{more}> (x, w, r, b, n)
    }}"""
    weights = {"w": noise(2, 4 * gates, 3), "r": noise(2, 4 * gates, 4), "b": noise(2, 8 * gates)}
    assert_agrees(model_of(text, **weights), [noise(5, 2, 3), np.int32([5, 2])])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_product_of_integers_is_exact(is_compiled):
    text = """g (uint8[N,600] x) => (int32[N,3] y) <uint8 zero = {3}> {
        y = MatMulInteger (x, w, zero)
    }"""
    w = np.random.default_rng(0).integers(250, 256, (600, 3), np.uint8)
    x = np.random.default_rng(1).integers(250, 256, (2, 600), np.uint8)
    (found,) = predicted(predictor_of(model_of(text, w=w), is_compiled), x)
    np.testing.assert_array_equal(found, (x.astype(int) - 3) @ w.astype(int))


def test_weights_of_four_bits_are_dequantized_in_blocks():
    text = """g (float[N,6] x) => (float[N,2] y) <float step = {0.05}, int8 zero = {3}> {
        codes = QuantizeLinear (x, step, zero)
        rounded = DequantizeLinear (codes, step, zero)
        w = DequantizeLinear <axis=0, block_size=4> (packed, scales)
        product = MatMul (rounded, w)
        y = Neg (product)
    }"""
    model = model_of(text, 21, scales=noise(2, 2))
    model.graph.initializer.append(
        helper.make_tensor("packed", TensorProto.INT4, [6, 2], range(-6, 6))
    )
    x = noise(3, 6)
    w = np.arange(-6, 6).reshape(6, 2) * noise(2, 2).repeat(4, 0)[:6]
    wanted = -(np.rint(x / np.float32(0.05)) * 0.05) @ w
    np.testing.assert_allclose(predicted(predictor_of(model), x)[0], wanted, 1e-5, 1e-5)


def test_suppression_with_constant_thresholds():
    text = """g (float[2,N,4] boxes, float[2,3,N] scores) => (int64[?,3] y)
        <int64[1] most = {4}, float[1] overlap = {0.2}, float[1] lowest = {-0.5}> {
        y = NonMaxSuppression (boxes, scores, most, overlap, lowest)
    }"""
    assert_agrees(
        model_of(text), [noise(2, 30, 4), noise(2, 3, 30)], [noise(2, 2, 4), noise(2, 3, 2)]
    )


@pytest.mark.parametrize("most", ["n", '""'])
def test_the_body_ends_a_loop_that_has_no_condition_of_its_own(most):
    text = f"""g (int64 n, float x) => (float y) <float top = {{9}}> {{
        y = Loop ({most}, , x) <body = each (int64 i, bool c, float a) => (bool d, float b) {{
            b = Add (a, a)
            d = Less (b, top)
        }}>
    }}"""
    assert_agrees(model_of(text), [20, np.float32(1)], [2, np.float32(1)])


def test_a_loop_that_cannot_end_is_refused():
    text = """g (float x) => (float y) {
        y = Loop ("", , x) <body = each (int64 i, bool c, float a) => (bool c, float a) {}>
    }"""
    with pytest.raises(ValueError, match="cannot end"):
        predictor_of(model_of(text))


@pytest.mark.parametrize(
    ("element", "low", "high"),
    [(TensorProto.UINT16, 0, 65535), (TensorProto.INT4, -8, 7), (TensorProto.UINT4, 0, 15)],
)
def test_activations_are_quantized_to_a_type_that_we_lack(element, low, high):
    def model(output):
        text = f"""g (float[N] x) => (float[N] {output}) <float step = {{0.5}}> {{
            codes = QuantizeLinear (x, step, zero)
            y = DequantizeLinear (codes, step, zero)
        }}"""
        made = model_of(text, 21)
        made.graph.initializer.append(helper.make_tensor("zero", element, [], [3]))
        return made

    x = np.float32([-1e6, -1.2, 0.25, 0.75, 2e4, 1e6])
    wanted = (np.clip(np.rint(x * 2) + 3, low, high) - 3) / 2
    np.testing.assert_array_equal(predicted(predictor_of(model("y")), x)[0], wanted)
    with pytest.raises(NotImplementedError, match=r"tensors of u?int"):
        predictor_of(model("codes"))
