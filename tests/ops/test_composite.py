"""Composite ops are one operation in a Program, and give what their decompositions do."""

import json

import pytest

import piragua as pg
import piragua.nn.functional as F
from piragua._src.autograd.engine import gradients
from piragua._src.compiler import backends, passes
from piragua._src.compiler.options import Options
from piragua._src.formats import load_program
from piragua._src.ir.verifier import verify
from piragua._src.ops.nn.attention import attention_op
from piragua._src.runtime.interpreter import Interpreter, copy_program
from piragua.static import InputSpec
from tests.ops.harness import assert_close, program_of, tensors_of, uniform

IMAGES, ROW = (2, 4, 3, 4), (4,)
CALLS = {
    "linear": (F.linear, [IMAGES, (4, 4), ROW]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, 4, w, b), [IMAGES, ROW, ROW]),
    "rms_norm": (lambda x, w: F.rms_norm(x, [4], w), [IMAGES, ROW]),
    "batch_norm": (F.batch_norm, [IMAGES, *[ROW] * 4]),
    "batch_norm_training": (
        lambda x, w, b: F.batch_norm(x, w.detach() * 0, b.detach() * 0, w, b, training=True),
        [IMAGES, ROW, ROW],
    ),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, 1e-5, w, b), [IMAGES, ROW, ROW]),
    "instance_norm": (lambda x, w: F.instance_norm(x, weight=w), [IMAGES, ROW]),
    "dropout": (lambda x: F.dropout(x, 0.4) * x, [IMAGES]),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, None, 0.3, is_causal=True),
        [IMAGES, IMAGES],
    ),
}
each_call = pytest.mark.parametrize("name", CALLS)


def labels(program):
    return [op.definition.label for op in program.block.walk()]


def on_the_tape(function):
    def call(*tensors):
        for x in tensors:
            x.stop_gradient = False
        return [function(*tensors)]

    return call


def simplified(program, backend=None, **options):
    program = copy_program(program)
    passes.run_passes(program, backend or backends.for_device(None), Options(**options))
    return program


@each_call
def test_it_is_one_operation_even_on_the_tape(name):
    function, shapes = CALLS[name]
    program = program_of(on_the_tape(function), [uniform(*shape) for shape in shapes])
    assert labels(program).count(name) == 1
    assert not {"matmul", "mean", "sqrt", "softmax", "uniform"} & set(labels(program))
    assert name not in labels(simplified(program))


@each_call
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_in_a_program_are_those_of_eager_code(name, order):
    function, shapes = CALLS[name]
    arrays = [uniform(*shape) for shape in shapes]

    def differentiated(*tensors):
        results = on_the_tape(function)(*tensors)
        for number in range(order):
            loss = sum((y * y.sin()).sum() for y in results)
            found = gradients([loss], tensors, create_graph=number + 1 < order)
            results = [grad for grad in found if grad is not None]
        return results

    program = program_of(differentiated, arrays)
    verify(program)
    pg.seed(1)
    expected = differentiated(*tensors_of(arrays))
    pg.seed(1)
    for result, wanted in zip(Interpreter(program)(*tensors_of(arrays)), expected, strict=True):
        assert_close(result, wanted, 1e-8)


def test_a_gradient_does_not_repeat_the_forward_work():
    function, shapes = CALLS["attention"]

    def step(*tensors):
        (y,) = on_the_tape(function)(*tensors)
        return [y, *gradients([y], tensors)]

    found = labels(simplified(program_of(step, [uniform(*shape) for shape in shapes])))
    assert (found.count("matmul"), found.count("unit_float32"), found.count("exp")) == (6, 1, 1)


def test_a_back_end_may_claim_one(monkeypatch):
    backend = backends.for_device(None)
    claims = backend.claims
    monkeypatch.setattr(backend, "claims", lambda op: op.definition is attention_op or claims(op))
    function, shapes = CALLS["attention"]
    program = program_of(on_the_tape(function), [uniform(*shape) for shape in shapes])
    assert "attention" in labels(simplified(program, backend))


@pytest.mark.parametrize(("white", "dtype"), [([], "float32"), (["attention"], "float16")])
def test_under_auto_cast_it_is_whole_if_it_has_one_precision(white, dtype):
    def attend(x):
        with pg.amp.auto_cast(custom_white_list=white):
            return [attention_op(x, x, x, None, None, None, 0.0, False, 1)]

    operations = program_of(attend, [uniform(*IMAGES).astype("float32")]).block.ops
    (found,) = (op for op in operations if op.definition.label in ("attention", "softmax"))
    assert (found.definition is attention_op, found.result.meta.dtype.label) == (bool(white), dtype)


def test_an_unusual_call_is_traced_as_its_parts():
    arrays = [uniform(3, 4), uniform(4, 2), uniform(5, 1, 1)]
    program = program_of(on_the_tape(F.linear), arrays)
    assert "linear" not in labels(program)
    assert_close(Interpreter(program)(*tensors_of(arrays))[0], arrays[0] @ arrays[1] + arrays[2])


def test_a_setting_that_is_a_tensor_keeps_its_gradient():
    scale, x = pg.to_tensor(0.5, stop_gradient=False), pg.rand(IMAGES)

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, scale=scale).square().sum()

    traced = pg.jit.to_static(attend, full_graph=True)
    assert_close(pg.grad(traced(x), scale)[0], pg.grad(attend(x), scale)[0], 1e-4)


def reloaded(layer, shape, prefix):
    """Return the names of the ops in the layer's file, and the Program that is read from it."""
    layer.eval()
    for weight in layer.state_dict().values():
        weight.set_value(uniform(*weight.shape).astype("float32"))
    pg.jit.save(layer, str(prefix), [InputSpec([None, *shape[1:]])])
    (block,) = json.loads(prefix.with_suffix(".json").read_text())["program"]["regions"][0][
        "blocks"
    ]
    program, x = load_program(prefix), pg.randn(shape)
    assert_close(Interpreter(program)(x)[0], layer(x), 1e-4)
    return [op["#"].removeprefix("1.") for op in block["ops"]], program


@pytest.mark.parametrize(
    ("name", "make", "shape"),
    [
        ("batch_norm_", lambda: pg.nn.BatchNorm2D(4), IMAGES),
        ("batch_norm_", lambda: pg.nn.BatchNorm1D(4, bias_attr=False), (3, 4)),
        ("batch_norm_", lambda: pg.nn.BatchNorm2D(4, data_format="NHWC"), (2, 3, 3, 4)),
        ("group_norm", lambda: pg.nn.GroupNorm(2, 4), IMAGES),
        ("group_norm", lambda: pg.nn.GroupNorm(2, 4, data_format="NLC"), (2, 3, 4)),
        ("instance_norm", lambda: pg.nn.InstanceNorm2D(4), IMAGES),
        ("layer_norm", lambda: pg.nn.LayerNorm(4), IMAGES),
        ("dropout", lambda: pg.nn.Dropout(0.25, mode="downscale_in_infer"), IMAGES),
    ],
)
def test_a_file_holds_paddles_op(name, make, shape, tmp_path):
    names, program = reloaded(make(), shape, tmp_path / "model")
    assert name in names
    assert name.rstrip("_") in labels(program)


@pytest.mark.parametrize(("missing", "axis"), [("weight_attr", 2), ("bias_attr", 0)])
def test_a_saved_layer_norm_has_the_form_that_paddles_predictor_takes(missing, axis, tmp_path):
    layer = pg.nn.LayerNorm(IMAGES[axis:], **{missing: False})
    (parameter,) = layer.parameters()
    parameter.set_value(pg.rand(parameter.shape))
    _, program = reloaded(layer, IMAGES, tmp_path / "model")
    (norm,) = [op for op in program.block.ops if op.definition.name == "pd_op.layer_norm"]
    assert None not in norm.operands
    assert norm.attrs["begin_norm_axis"] == norm.result.meta.rank - 1 > 0


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_saved_batch_norm_folds_into_the_convolution(layout, tmp_path):
    conv = pg.nn.Conv2D(4, 4, 1, data_format=layout)
    layer = pg.nn.Sequential(conv, pg.nn.BatchNorm2D(4, data_format=layout))
    _, program = reloaded(layer, IMAGES, tmp_path / "model")
    found = set(labels(simplified(program, freeze_parameters=True)))
    assert found == {"data", "constant", "conv2d", "add", "fetch"}


def test_a_clone_for_testing_has_no_training_forms():
    main, startup = pg.static.Program(), pg.static.Program()
    pg.enable_static()
    try:
        with pg.static.program_guard(main, startup):
            x = pg.static.data("x", [8, 4])
            layer = pg.nn.Sequential(pg.nn.Linear(4, 4), pg.nn.BatchNorm1D(4), pg.nn.Dropout())
            pg.optimizer.SGD(0.1).minimize(layer(x).mean())
        found = set(labels(main.clone(for_test=True).ir))
    finally:
        pg.disable_static()
    assert {"linear", "batch_norm"} <= found
    assert not found & {"batch_norm_training", "moments", "dropout", "uniform", "matmul"}


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("mask_shape", [(3, 3), (1, 1, 1, 3, 3)], ids=["whole", "decomposed"])
def test_attention_drops_nothing_in_a_clone_for_testing(need_weights, mask_shape):
    attention = pg.nn.MultiHeadAttention(4, 2, dropout=0.5, need_weights=need_weights)
    feed = {"x": pg.rand([2, 3, 4]).numpy()}

    def attended(x):
        heads = x.reshape([2, 3, 2, 2])
        mask = pg.zeros(mask_shape)
        mixed = F.scaled_dot_product_attention(heads, heads, heads, mask, 0.5, False, is_training)
        answer = attention(x)
        return [mixed, *answer] if need_weights else [mixed, answer]

    main, is_training = pg.static.Program(), True
    pg.enable_static()
    try:
        with pg.static.program_guard(main, pg.static.Program()):
            outputs = attended(pg.static.data("x", [2, 3, 4]))
        found = pg.static.Executor().run(main.clone(for_test=True), feed, outputs)
    finally:
        pg.disable_static()
    attention.eval()
    is_training = False
    for actual, expected in zip(found, attended(pg.to_tensor(feed["x"])), strict=True):
        assert_close(expected, actual)


def test_one_channel_does_not_broadcast_against_the_statistics_of_several():
    norm = pg.nn.BatchNorm1D(3)
    norm.eval()
    static = pg.jit.to_static(norm, [pg.static.InputSpec([None, None])], full_graph=True)
    assert static(pg.ones([2, 3])).shape == [2, 3]
    with pytest.raises(ValueError, match="must have"):
        static(pg.ones([2, 1]))
