"""Continue a text with GPT-2. The model, its cache and the search are exported as one loop."""

import argparse
import functools
import tempfile

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import piragua as paddle
from piragua import nn
from piragua.static import InputSpec

MODEL = "openai-community/gpt2"
WIDTH, LAYERS, LONGEST, END = 768, 12, 1024, 50256
# Parts of our parameters' names, and what the published file has for them.
PUBLISHED = {
    "stack.layers": "h",
    "stack.norm": "ln_f",
    "norm1": "ln_1",
    "norm2": "ln_2",
    "self_attn.out_proj": "attn.c_proj",
    "linear1": "mlp.c_fc",
    "linear2": "mlp.c_proj",
    "words": "wte",
    "places": "wpe",
}


class GPT2(nn.Layer):
    """GPT-2, which always takes the likeliest next token."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(END + 1, WIDTH), nn.Embedding(LONGEST, WIDTH)
        first = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, 0, normalize_before=True)
        self.stack = nn.TransformerEncoder(first, LAYERS, nn.LayerNorm(WIDTH))
        for layer in self.stack.layers:
            layer.activation = functools.partial(nn.functional.gelu, approximate=True)

    def forward(self, ids, length):
        """Return `ids` [1, count] continued to `length` tokens, or to the end of the text."""
        caches, seen = self.stack.gen_cache(self.words(ids)), 0
        while ids.shape[1] < length:
            # The first trip reads the whole prompt, and each later one only the newest token.
            places = paddle.arange(ids.shape[1])
            x = self.words(ids[:, seen:]) + self.places(places[seen:])
            x, caches = self.stack(x, places <= places[seen:, None], caches)
            token = paddle.matmul(x[:, -1], self.words.weight, transpose_y=True).argmax(1, True)
            seen, ids = ids.shape[1], paddle.concat([ids, token], 1)
            if token == END:
                break
        return ids


def pretrained():
    """Return the model with its published weights."""
    model, weights = GPT2(), load_file(hf_hub_download(MODEL, "model.safetensors"))
    for name in [name for name in weights if "c_attn" in name]:  # three projections side by side
        for letter, part in zip("qkv", np.split(weights[name], 3, -1), strict=True):
            weights[name.replace("attn.c_attn", f"self_attn.{letter}_proj")] = part
    for name, parameter in model.named_parameters():
        for ours, theirs in PUBLISHED.items():
            name = name.replace(ours, theirs)
        parameter.set_value(weights[name])
    return model


def export(path):
    """Save the whole search as `path.json` and `path.pdiparams`."""
    specs = [InputSpec([1, None], "int64", "ids"), InputSpec([], "int64", "length")]
    paddle.jit.save(pretrained(), path, specs)


def continued(exported, prompt, tokens):
    """Return `prompt` and up to `tokens` more, from a loaded export."""
    tokenizer = Tokenizer.from_pretrained(MODEL).compile()
    ids = tokenizer.encode(prompt).ids or [END]
    if len(ids) + tokens > LONGEST:
        raise SystemExit(f"GPT-2 takes {LONGEST} tokens in all, not {len(ids) + tokens}")
    with paddle.no_grad():
        result = exported(paddle.to_tensor([ids]), paddle.to_tensor(len(ids) + tokens))
    return tokenizer.decode(result[0].tolist())


def main():
    """Export the model, and print what the export makes of the prompt."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="A compiler is a program that")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add, at most")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        export(f"{folder}/gpt2")
        print(continued(paddle.jit.load(f"{folder}/gpt2"), options.prompt, options.tokens))


if __name__ == "__main__":
    main()
