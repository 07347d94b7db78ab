"""Stream an answer from SmolLM2-135M-Instruct. One step of the model is exported and compiled."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import piragua as paddle
from piragua import inference, nn
from piragua.nn import functional
from piragua.static import InputSpec

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
# Our name for each matrix of a block, and the published ones that lie side by side in it.
MATRICES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
}


class RMSNorm(nn.Layer):
    """Divides features by their root mean square, and weights them."""

    def __init__(self, config):
        super().__init__()
        self.weight, self.epsilon = self.create_parameter([config.hidden_size]), config.rms_norm_eps

    def forward(self, x):
        """Return `x` normalised along its last axis."""
        return functional.rms_norm(x, self.weight.shape, self.weight, self.epsilon)


def rotated(x, cos, sin):
    """Return `x` with each feature of its first half turned towards its partner in the second."""
    first, second = x.chunk(2, -1)
    return paddle.concat([first * cos - second * sin, second * cos + first * sin], -1)


class Block(nn.Layer):
    """Attention with grouped queries, and a gated MLP."""

    def __init__(self, config):
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.heads = [config.num_attention_heads, *2 * [config.num_key_value_heads]]
        self.head_width = config.head_width
        self.input_layernorm, self.post_attention_layernorm = RMSNorm(config), RMSNorm(config)
        self.qkv = nn.Linear(width, sum(self.heads) * self.head_width, bias_attr=False)
        self.out = nn.Linear(width, width, bias_attr=False)
        self.gate_up = nn.Linear(width, 2 * inner, bias_attr=False)
        self.down = nn.Linear(inner, width, bias_attr=False)

    def forward(self, x, keys, values, turn, mask):
        """Return the new features, and the keys and values with those of `x` appended."""
        heads = self.qkv(self.input_layernorm(x)).reshape([0, 0, sum(self.heads), self.head_width])
        query, key, value = heads.split(self.heads, 2)
        keys = paddle.concat([keys, rotated(key, *turn)], 1)
        values = paddle.concat([values, value], 1)
        mixed = functional.scaled_dot_product_attention(rotated(query, *turn), keys, values, mask)
        x = x + self.out(mixed.flatten(2))
        gate, up = self.gate_up(self.post_attention_layernorm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up), keys, values


class Llama(nn.Layer):
    """A Llama model whose table of words also gives the scores."""

    def __init__(self, config):
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.LayerList(Block(config) for _ in range(config.num_hidden_layers))
        self.norm = RMSNorm(config)

    def forward(self, ids, cache):
        """Return the scores of the token after `ids`, and then the cache with `ids` added.

        The cache has each block's keys and values, as [batch, position, head, feature].
        """
        x, seen, width = self.embed_tokens(ids), cache[0].shape[1], self.config.head_width
        places = paddle.arange(seen + ids.shape[1])
        mask = places <= places[seen:, None]
        speeds = self.config.rope_theta ** (paddle.arange(0, width, 2, "float32") / -width)
        angles = places[seen:, None, None].astype("float32") * speeds
        turn, grown = (angles.cos().astype(x.dtype), angles.sin().astype(x.dtype)), []
        for layer, keys, values in zip(self.layers, cache[::2], cache[1::2], strict=True):
            x, keys, values = layer(x, keys, values, turn, mask)
            grown += [keys, values]
        scores = paddle.matmul(self.norm(x[:, -1]), self.embed_tokens.weight, transpose_y=True)
        return [scores.astype("float32"), *grown]


def published_config():
    """Return the model's sizes."""
    config = SimpleNamespace(**json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text()))
    config.head_width = config.hidden_size // config.num_attention_heads
    return config


def pretrained(dtype):
    """Return the model with its published weights."""
    published = paddle.load(hf_hub_download(MODEL, "model.safetensors"))
    with paddle.LazyGuard():
        model = Llama(published_config())
    model.to(dtype=dtype)
    for name, parameter in model.named_parameters():
        *block, part, _ = f"model.{name}".split(".")
        if part in MATRICES:
            parts = [published[".".join([*block, x, "weight"])] for x in MATRICES[part]]
            parameter.set_value(paddle.concat(parts).t().astype(dtype))
        else:
            parameter.set_value(published[f"model.{name}"].astype(dtype))
    model.eval()
    return model


def empty_cache(config, dtype):
    """Return the cache of a text that has not begun."""
    shape = [1, 0, config.num_key_value_heads, config.head_width]
    return [paddle.zeros(shape, dtype) for _ in range(2 * config.num_hidden_layers)]


def export(model, path, dtype):
    """Save one step as `path.json` and `path.pdiparams`."""
    cache = [
        InputSpec([1, None, *x.shape[2:]], dtype, f"past{n:02}")
        for n, x in enumerate(empty_cache(model.config, dtype))
    ]
    paddle.jit.save(model, path, [InputSpec([1, None], "int64", "ids"), cache])


def continuation(predictor, prompt, cache, temperature=0):
    """Yield the tokens after `prompt`, without end. At temperature 0, each is the likeliest."""
    ids = paddle.to_tensor([prompt])
    while True:
        scores, *cache = predictor.run([ids, *cache])
        if temperature:
            ids = paddle.multinomial(functional.softmax(scores / temperature))
        else:
            ids = scores.argmax(1, keepdim=True)
        yield ids.item()


def main():
    """Export the model, and print its answer as it comes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="What does a compiler do?")
    parser.add_argument("--tokens", type=int, default=100, help="how many to write, at most")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--weights", choices=["int8", "int4"], help="quantize them to this")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    options = parser.parse_args()
    config, tokenizer = published_config(), Tokenizer.from_pretrained(MODEL).compile()
    prompt = tokenizer.encode(CHAT.format(options.prompt)).ids
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/step"
        export(pretrained(options.dtype), path, options.dtype)
        if options.weights:
            floats, path = path, f"{folder}/quantized"
            command = ["piragua", "convert", floats, path, "--weights", options.weights]
            subprocess.run([sys.executable, "-m", *command], check=True)
        predictor = inference.create_predictor(
            inference.Config(f"{path}.json", f"{path}.pdiparams")
        )
        cache, answer, shown = empty_cache(config, options.dtype), [], 0
        for token in continuation(predictor, prompt, cache, options.temperature):
            if token == config.eos_token_id or len(answer) >= options.tokens:
                break
            answer.append(token)
            text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")  # half a character
            print(text[shown:], end="", flush=True)
            shown = len(text)
    print()


if __name__ == "__main__":
    main()
