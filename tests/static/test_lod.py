import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import piragua
from piragua import base, static
from piragua.nn import functional as F

ROWS = np.arange(12, dtype="float32").reshape(6, 2)


def marked(data, *lengths):
    return base.create_lod_tensor(data, lengths, piragua.CPUPlace())


def fetch(*fetches, **feed):
    return static.Executor().run(feed=feed, fetch_list=fetches, return_numpy=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: piragua.tanh(x) * 2 + piragua.ones([2]),
        lambda x: static.nn.fc(x, 3, activation="softmax"),
        lambda x: static.nn.embedding(x.astype("int64"), [12, 2]),
        lambda x: static.nn.batch_norm(x),
        lambda x: static.nn.layer_norm(x),
        lambda x: F.dropout(x),
        lambda x: piragua.concat([x, x], 1),
        lambda x: piragua.split(x, 2, 1)[0],
        lambda x: x.reshape([-1, 1, 2]),
        lambda x: x[:, :1],
        lambda x: static.nn.cond(x.sum() > 0, lambda: x + 1, lambda: x),
        lambda x: static.nn.sequence_conv(x, 4),
    ],
)
def test_ops_that_keep_rows_pass_sequences_on(main, function):
    y = function(static.data("x", [None, 2], lod_level=1))
    assert y.lod_level == 1
    assert fetch(y, x=marked(ROWS, [2, 0, 4]))[0].lod() == [[0, 2, 2, 6]]


def test_pooling_removes_the_inner_level(main):
    inner = static.nn.sequence_pool(static.data("x", [None, 2], lod_level=2), "sum")
    outer = static.nn.sequence_last_step(inner)
    first, second = fetch(inner, outer, x=marked(ROWS, [2, 1], [1, 2, 3]))
    assert (first.recursive_sequence_lengths(), second.lod()) == ([[2, 1]], [])
    assert_array_equal(second, [ROWS[1:3].sum(0), ROWS[3:].sum(0)])


def test_sequences_need_not_be_declared(main):
    y = static.nn.sequence_expand(static.data("x", [None, 2]), static.data("y", [None, 2]), 0)
    (found,) = fetch(y, x=marked(ROWS[:3], [1, 2]), y=marked(ROWS, [1, 2], [1, 2, 3]))
    assert found.lod() == [[0, 1, 3, 5]]
    assert_array_equal(found, ROWS[[0, 1, 2, 1, 2]])


def test_the_first_of_equal_maxima_gets_the_gradient(run):
    x = static.data("x", [None, 1], lod_level=1)
    x.stop_gradient = False
    (grad,) = static.gradients(static.nn.sequence_pool(x, "max"), x)
    (found,) = run(grad, x=marked(np.float32([[1], [3], [3], [-np.inf]]), [3, 0, 1]))
    assert_allclose(found.ravel(), [0, 1, 0, 1])


def test_a_text_classifier_learns(run):
    ids, label = static.data("ids", [None], "int64", 1), static.data("label", [None, 1])
    features = static.nn.sequence_conv(static.nn.embedding(ids, [5, 4]), 4, act="tanh")
    weights = static.nn.sequence_softmax(static.nn.fc(features, 1))
    guess = static.nn.fc(static.nn.sequence_pool(features * weights, "sum"), 1)
    loss = ((guess - label) ** 2).mean()
    piragua.optimizer.Adam(0.05).minimize(loss)
    feed = {"ids": marked(np.array([1, 2, 3, 4, 0]), [3, 0, 2]), "label": [[1], [0], [-1]]}
    losses = [run(loss, **feed)[0] for _ in range(25)]
    assert min(losses) < losses[0] / 4


def test_bad_sequences_are_refused(run):
    x, y = (static.data(name, [None, 2], lod_level=1) for name in "xy")
    pooled, fed = static.nn.sequence_pool(x, "sum"), marked(ROWS, [2, 4])
    with pytest.raises(ValueError, match="no LoD"):
        run(pooled, x=ROWS)
    with pytest.raises(ValueError, match="must rise from 0 to 6"):
        marked(ROWS, [2, 3])
    with pytest.raises(ValueError, match="expected 2 sequences, not 1"):
        run(static.nn.sequence_concat([x, y]), x=fed, y=marked(ROWS, [6]))
    with pytest.raises(ValueError, match="exceeds maxlen"):
        run(static.nn.sequence_pad(x, piragua.zeros([1]), 3)[0], x=fed)
    with pytest.raises(ValueError, match="leaves its sequence"):
        run(static.nn.sequence_slice(x, *piragua.to_tensor([[1, 0], [2, 1]])), x=fed)
    fed.set_lod([[0, 7, 6]])
    with pytest.raises(ValueError, match="input 'x': the LoD"):
        run(pooled, x=fed)


def test_a_list_of_sequences():
    tensor = marked([[1, 2], [3]], [2, 1])
    assert (tensor.shape(), tensor.lod()) == ([3, 1], [[0, 2, 3]])


def test_each_element_of_an_array_keeps_its_sequences(main):
    x, y = (static.data(name, [None, 2], lod_level=1) for name in "xy")
    array = piragua.tensor.create_array("float32", [x, y])
    last, both = fetch(array.pop(0), array, x=marked(ROWS, [2, 4]), y=marked(ROWS, [6]))
    assert (last.lod(), both[0].lod()) == ([[0, 2, 6]], [[0, 6]])


def test_sequences_in_a_loop_have_gradients(run):
    x = static.data("x", [None, 2], lod_level=1)
    x.stop_gradient = False

    def body(i, v):
        return i + 1, v + static.nn.sequence_expand_as(static.nn.sequence_pool(v, "sum"), v)

    _, y = static.nn.while_loop(lambda i, _: i < 2, body, [piragua.zeros([], "int64"), x])
    (found,) = run(*static.gradients(y, x), x=marked(ROWS, [2, 0, 4]))
    assert_array_equal(found[:, 0], [9, 9, 25, 25, 25, 25])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_softmax_shifts_each_sequence_by_its_own_maximum(run, dtype):
    x = static.data("x", [None], dtype, lod_level=1)
    both = [static.nn.sequence_softmax(x, use_cudnn) for use_cudnn in (False, True)]
    fed = marked(np.array([6e4, 6e4, -6e4, 0, -np.inf], dtype), [2, 0, 1, 2])
    assert_array_equal(run(*both, x=fed), np.array([[0.5, 0.5, 1, 1, 0]] * 2, dtype), strict=True)
