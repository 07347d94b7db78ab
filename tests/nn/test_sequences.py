"""Recurrent layers, Transformers and decoders in Programs. `tests/recorded` has their values."""

import copy

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua._src.core.trees import leaves
from piragua.static import InputSpec
from tests.recorded.scenarios._nets import normal
from tests.recorded.scenarios.recurrent import beam_search_of


class Tally(nn.RNNCellBase):
    """A cell with nested outputs and states, of two dtypes and ranks."""

    state_shape = {"sum": [2], "count": [1, 1]}  # noqa: RUF012
    state_dtype = ("float32", "int64")

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x, states):
        total = states["sum"] + self.linear(x)
        return (total, total.sum(1)), {"count": states["count"] + 1, "sum": total}


class Padded(nn.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, lengths):
        return leaves(self.inner(x, sequence_length=lengths))


MAKERS = {
    "LSTM": lambda: nn.LSTM(2, 3, 2, "bidirect", proj_size=2),
    "GRU": lambda: nn.GRU(2, 3, bias_ih_attr=False),
    "BiRNN": lambda: nn.BiRNN(nn.LSTMCell(2, 3, proj_size=1), nn.GRUCell(2, 4)),
    "own cell": lambda: nn.RNN(Tally(), is_reverse=True),
}
SPECS = [InputSpec([None, None, 2]), InputSpec([None], "int64")]


def assert_same(found, wanted):
    for a, b in zip(leaves(found), leaves(wanted), strict=True):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), 1e-4, 1e-5, strict=True)


def with_gradients(function, net, x, lengths):
    x = paddle.to_tensor(x, stop_gradient=False)
    outputs = function(x, paddle.to_tensor(lengths))
    loss = sum((y * y).sum() for y in outputs if y.dtype == paddle.float32)
    return outputs, paddle.grad(loss, [x, *(p for p in net.parameters() if p.trainable)])


@pytest.mark.parametrize("name", MAKERS)
def test_one_program_and_one_export_serve_every_length(name, tmp_path):
    net = Padded(MAKERS[name]())
    static = paddle.jit.to_static(net.forward, SPECS, full_graph=True)
    paddle.jit.save(net, str(tmp_path / "net"), SPECS)
    loaded = paddle.jit.load(str(tmp_path / "net"))
    for x, lengths in [(normal(3, 4, 2), [4, 0, 2]), (normal(1, 1, 2), [1])]:
        wanted = with_gradients(net, net, x, lengths)
        assert_same(with_gradients(static, net, x, lengths), wanted)
        assert_same(loaded(paddle.to_tensor(x), paddle.to_tensor(lengths)), wanted[0])
    assert static.get_traced_count() == 1


def test_a_static_program_trains_and_exports_an_lstm(tmp_path):
    main, executor, path = paddle.static.Program(), paddle.static.Executor(), str(tmp_path / "net")
    paddle.enable_static()
    try:
        with paddle.static.program_guard(main, paddle.static.Program()):
            x = paddle.static.data("x", [-1, -1, 2])
            output = nn.LSTM(2, 3)(x)[0]
            loss = (output - 0.5).square().mean()
            assert str(main).count("piragua.recurrence") == 1
            paddle.static.save_inference_model(path, [x], [output], executor)
            paddle.optimizer.SGD(1.0).minimize(loss)
        feed = {"x": normal(2, 5, 2)}
        first, before = executor.run(main, feed, [output, loss])
        assert executor.run(main, feed, [loss])[0] < before
    finally:
        paddle.disable_static()
    assert_same(paddle.jit.load(path)(paddle.to_tensor(feed["x"])), first)


def test_padding_changes_neither_results_nor_gradients():
    net, x = nn.GRU(2, 3, direction="bidirect"), paddle.to_tensor(normal(1, 4, 2))
    first = paddle.to_tensor(normal(2, 1, 3))
    results = [net(x, first, paddle.to_tensor([2])), net(x[:, :2], first)]
    padded, exact = (
        [y[:, :2], last, paddle.grad(y.sum() + last.sum(), net.parameters())] for y, last in results
    )
    assert_same(padded, exact)
    assert not results[0][0][:, 2:].any()


def test_dropout_acts_between_layers_and_only_in_training():
    x = paddle.ones([2, 3, 2])
    single, double = nn.GRU(2, 3, dropout=0.5), nn.GRU(2, 9, 2, dropout=0.5)
    assert_same(single(x), single(x))
    assert not np.allclose(double(x)[0], double(x)[0])
    assert_same(double.eval()(x), double(x))


def test_both_names_of_a_weight_stay_one_parameter_in_a_copy():
    state = copy.deepcopy(nn.LSTM(2, 3, direction="bidirect")).state_dict()
    assert state["weight_hh_l0_reverse"] is state["0.cell_bw.weight_hh"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([normal(2, 3, 5)], "the last of 2"),
        ([normal(2, 0, 2)], "at least one step"),
        ([normal(2, 3, 2), normal(1, 2, 3)], "initial states"),
        ([normal(2, 3, 2), None, [1, 2, 3]], "sequence_length"),
        ([normal(2, 3, 2), None, [1.0, 2.0]], "sequence_length"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.LSTM(2, 3)(*(None if x is None else paddle.to_tensor(x) for x in arguments))


def test_beam_search_exports_as_one_loop(tmp_path):
    decoder = beam_search_of(paddle, "GRUCell")

    def search(first):
        ids, states, lengths = nn.dynamic_decode(decoder, first, 5, return_length=True)
        return ids, states.log_probs, lengths

    static = paddle.jit.to_static(search, [InputSpec([None, 4])], full_graph=True)
    paddle.jit.save(static, str(tmp_path / "search"))
    loaded = paddle.jit.load(str(tmp_path / "search"))
    assert str(loaded.program()).count("pd_op.while") == 1
    for batch in (1, 3):
        first = paddle.to_tensor(normal(batch, 4))
        assert_same([static(first), loaded(first)], [search(first)] * 2)


def test_a_cache_that_grows_in_a_loop_equals_a_causal_mask(tmp_path):
    net = nn.Transformer(4, 2, 1, 2, 6).eval()

    def stepwise(source, target):
        memory = net.encoder(source)
        caches, outputs = net.decoder.gen_cache(memory), []
        for step in range(target.shape[1]):
            output, caches = net.decoder(target[:, step].unsqueeze(1), memory, cache=caches)
            outputs.append(output)
        return paddle.concat(outputs, 1)

    static = paddle.jit.to_static(stepwise, [InputSpec([None, None, 4])] * 2, full_graph=True)
    paddle.jit.save(static, str(tmp_path / "net"))
    source, target = paddle.to_tensor(normal(2, 5, 4)), paddle.to_tensor(normal(2, 3, 4))
    whole = net(source, target, tgt_mask=net.generate_square_subsequent_mask(3))
    for function in (stepwise, static, paddle.jit.load(str(tmp_path / "net"))):
        assert_same(function(source, target), whole)


def test_a_bool_mask_works_in_half_precision():
    layer, x = nn.MultiHeadAttention(4, 2).half(), paddle.to_tensor(normal(1, 3, 4), "float16")
    masked = layer(x, attn_mask=paddle.to_tensor([True, True, False]))
    np.testing.assert_allclose(masked, layer(x, x[:, :2], x[:, :2]), atol=1e-2)


@pytest.mark.parametrize(
    ("options", "limits", "seen"),
    [
        ({"causal": True}, [[2], [2], [4], [4]], "1000 1100 0010 0011"),
        ({"causal": True}, [[1, 3], [4, 4], [4, 4], [4, 4]], "1000 0100 0110 1111"),
        ({}, [[2, 0], [2, 0], [4, 2], [4, 2]], "1100 1100 0011 0011"),
        ({}, [[1, 2, 0, 0], [4, 4, 0, 0], [4, 4, 0, 0], [4, 4, 1, 3]], "1111 0110 1110 1111"),
        ({"window_size": (1, 0)}, None, "1000 1100 0110 0011"),
    ],
)
def test_flashmask_hides_runs_of_queries(options, limits, seen):
    query, key = paddle.rand([1, 4, 4, 3]), paddle.rand([1, 4, 2, 3])
    mask = paddle.to_tensor([[digit == "1" for digit in row] for row in seen.split()])
    limits = limits and paddle.to_tensor([[limits, limits]], "int32")
    result = nn.functional.flashmask_attention(query, key, key, limits, **options)
    expected = nn.functional.scaled_dot_product_attention(query, key, key, mask)
    np.testing.assert_allclose(result, expected, atol=1e-6)
