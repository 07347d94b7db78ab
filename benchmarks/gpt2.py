"""Saves the GPT-2 of `examples/generate.py`. `models.py` runs this with piragua."""

import importlib
import sys
from pathlib import Path

from jobs import GPT2_CACHES

import piragua as paddle
from piragua import nn
from piragua.static import InputSpec

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
generate = importlib.import_module("generate")


class Step(nn.Layer):
    """One trip of the search, for engines that cannot run the whole loop."""

    def __init__(self) -> None:
        super().__init__()
        self.model = generate.pretrained()

    def forward(self, ids: paddle.Tensor, past: list[paddle.Tensor]) -> list[paddle.Tensor]:
        """Return the next token, and each layer's keys and values with those of `ids` added."""
        model, seen = self.model, past[0].shape[2]
        caches = list(map(nn.MultiHeadAttention.Cache, past[::2], past[1::2]))
        places = paddle.arange(seen + ids.shape[1])
        x = model.words(ids) + model.places(places[seen:])
        x, caches = model.stack(x, places <= places[seen:, None], caches)
        token = paddle.matmul(x[:, -1], model.words.weight, transpose_y=True).argmax(1, True)
        return [token, *(part for cache in caches for part in cache)]


def save_step(path: str) -> None:
    """Save one step, whose inputs are in the order of their names."""
    past = [InputSpec([1, 12, None, 64], name=f"past{n:02}") for n in range(GPT2_CACHES)]
    paddle.jit.save(Step(), path, [InputSpec([1, None], "int64", "ids"), past])


if __name__ == "__main__":
    {"search": generate.export, "step": save_step}[sys.argv[1]](f"{sys.argv[2]}/model")
