"""Recurrent layers and decoders: results, gradients and the names in state dicts."""

import numpy as np

from tests.recorded.recording import scenario
from tests.recorded.scenarios._nets import described, normal, with_gradients, with_weights

STACKS = {
    "LSTM": ("LSTM", {}),
    "LSTM deep": ("LSTM", {"num_layers": 2, "direction": "bidirect", "time_major": True}),
    "LSTM projected": ("LSTM", {"num_layers": 2, "direction": "bidirectional", "proj_size": 2}),
    "GRU": ("GRU", {"num_layers": 2, "direction": "bidirect"}),
    "SimpleRNN": ("SimpleRNN", {"num_layers": 2}),
    "SimpleRNN relu": ("SimpleRNN", {"activation": "relu", "direction": "bidirect"}),
}


def flat(tree):
    return [x for item in tree for x in flat(item)] if isinstance(tree, (list, tuple)) else [tree]


@scenario(STACKS, atol=1e-5)
def stacks(paddle, case):
    layer = with_weights(getattr(paddle.nn, case[0])(2, 3, **case[1]))
    x = paddle.to_tensor(normal(3, 3, 2), stop_gradient=False)
    output, states = layer(x)
    first = [state.detach() for state in flat(states)]
    first, lengths = first if first[1:] else first[0], paddle.to_tensor([2, 3, 1])
    # Paddle's gradient is wrong for the two together, so they come one at a time.
    apart = flat([layer(x, first), layer(x, None, lengths)])
    return described(layer), output, layer(x, first, lengths), with_gradients(layer, apart, x)


@scenario({name: name for name in ["SimpleRNNCell", "LSTMCell", "GRUCell"]}, atol=1e-5)
def cells(paddle, name):
    make = getattr(paddle.nn, name)
    layer = with_weights(paddle.nn.BiRNN(make(2, 3), make(2, 3, bias_ih_attr=False)))
    x = paddle.to_tensor(normal(2, 3, 2), stop_gradient=False)
    results = layer(x, sequence_length=paddle.to_tensor([3, 1]))
    reverse = paddle.nn.RNN(layer.cell_fw, is_reverse=True, time_major=True)(x)
    one_step = layer.cell_bw(x[:, 0])
    return described(layer), one_step, reverse, with_gradients(layer, flat(results), x)


def beam_search_of(paddle, name):
    nn = paddle.nn
    parts = nn.LayerList([getattr(nn, name)(4, 4), nn.Embedding(6, 4), nn.Linear(4, 6)])
    cell, embedding, output = with_weights(parts, 1.0)
    return nn.BeamSearchDecoder(cell, 0, 1, 3, embedding, output)


@scenario({name: name for name in ["GRUCell", "LSTMCell"]}, atol=1e-5)
def beam_search(paddle, name):
    decoder, first = beam_search_of(paddle, name), paddle.to_tensor(normal(3, 4))
    first = (first, -first) if name == "LSTMCell" else first
    return paddle.nn.dynamic_decode(decoder, first, max_step_num=5, return_length=True)


@scenario({"plain": False, "imputed": True})
def own_decoder(paddle, impute):
    class Countdown(paddle.nn.decode.Decoder):
        def initialize(self, inits):
            return inits, inits * 10, inits[:, 0] <= 0

        def step(self, time, inputs, states, by):
            return states + time.astype("float32"), states + 1, inputs - by, inputs[:, 0] <= by

    starts = paddle.to_tensor(np.array([[1], [4], [2]], "float32"))
    return paddle.nn.dynamic_decode(
        Countdown(), starts, None, True, impute, return_length=True, by=1
    )
