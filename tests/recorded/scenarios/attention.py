"""Attention and Transformers: results, caches, gradients and the names in state dicts."""

import numpy as np

from tests.recorded.recording import scenario
from tests.recorded.scenarios._nets import described, normal, with_gradients, with_weights

VISIBLE = np.array([[1, 0, 1], [1, 1, 0]])


@scenario(
    {
        "plain": {},
        "causal": {"is_causal": True, "scale": 0.3},
        "bool": {"attn_mask": VISIBLE > 0},
        "float": {"attn_mask": normal(1, 4, 2, 3), "dropout_p": 0.5, "training": False},
    },
    atol=1e-5,
)
def dot_product(paddle, options):
    options = {k: paddle.to_tensor(v) if k == "attn_mask" else v for k, v in options.items()}
    shapes = (1, 2, 4, 3), (1, 3, 2, 3), (1, 3, 2, 2)
    operands = [paddle.to_tensor(normal(*shape)) for shape in shapes]
    attention = paddle.nn.functional.scaled_dot_product_attention
    return attention(*operands, **options), attention(*(x[0] for x in operands), **options)


@scenario(atol=1e-5)
def flash(paddle):
    operands = [paddle.to_tensor(normal(1, 3, 2, 2, seed=seed)) for seed in range(3)]
    return paddle.nn.functional.flash_attention.flash_attention(*operands, 0.0, True, True)


@scenario({"bool": "bool", "int": "int64", "float": "float64"}, atol=1e-5)
def heads(paddle, dtype):
    layer = with_weights(paddle.nn.MultiHeadAttention(4, 2, kdim=3, vdim=2, need_weights=True))
    query = paddle.to_tensor(normal(2, 2, 4), stop_gradient=False)
    key, value = paddle.to_tensor(normal(2, 3, 3)), paddle.to_tensor(normal(2, 3, 2))
    results = layer(query, key, value, paddle.to_tensor(VISIBLE.astype(dtype)))
    return described(layer), with_gradients(layer, results, query)


@scenario(
    {
        "after": {},
        "before": {"normalize_before": True, "activation": "gelu", "bias_attr": [False, True]},
    },
    atol=1e-4,
)
def transformer(paddle, options):
    net = with_weights(paddle.nn.Transformer(4, 2, 2, 2, 6, dropout=0.0, **options))
    source = paddle.to_tensor(normal(2, 3, 4), stop_gradient=False)
    target, mask = paddle.to_tensor(normal(2, 2, 4)), net.generate_square_subsequent_mask(2)
    output = net(source, target, None, mask, paddle.to_tensor(VISIBLE > 0))
    memory, grown = net.encoder(source, None, net.encoder.gen_cache(source))
    caches = net.decoder.gen_cache(memory)
    for step in range(2):
        last, caches = net.decoder(target[:, step : step + 1], memory, cache=caches)
    return described(net), grown[1], last, caches[1], with_gradients(net, [output], source)
