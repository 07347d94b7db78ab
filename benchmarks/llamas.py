"""The language model of `examples/generate.py` on each engine. This is what workers run.

As a script, it writes the model's files: `step DTYPE FOLDER` with piragua, and `gguf SOURCE FILE`
with the libraries of Transformers.
"""

import importlib
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from engines import ENGINES, paddle_files

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "generate.py"
Continue = Callable[[list[int], int], list[int]]  # gives so many greedy tokens after a prompt

# The parts of the published names that a GGUF file spells otherwise.
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}


def example() -> ModuleType:
    """Return the example as a module."""
    sys.path.append(str(EXAMPLE.parent))
    return importlib.import_module(EXAMPLE.stem)


def _config(published: Path) -> dict[str, Any]:
    return json.loads((published / "config.json").read_text())


def _predictor(folder: Path, threads: int) -> Any:
    from piragua import inference

    config = inference.Config(*paddle_files(folder))
    config.set_cpu_math_library_num_threads(threads)
    return inference.create_predictor(config)


def compiled(folder: Path, dtype: str, threads: int) -> Continue:
    """Run an exported step on piragua, as the example does."""
    generate, predictor = example(), _predictor(folder, threads)
    cache = generate.empty_cache(generate.published_config(), dtype)

    def run(prompt: list[int], count: int) -> list[int]:
        return list(itertools.islice(generate.continuation(predictor, prompt, cache), count))

    return run


def scoring(folder: Path, dtype: str, threads: int) -> Callable:
    """Return a function that reads the second half of a text one token at a time.

    It gives the log probability of each token that it predicts, and the likeliest in its place.
    """
    import piragua

    generate, predictor = example(), _predictor(folder, threads)
    empty = generate.empty_cache(generate.published_config(), dtype)

    def run(text: list[int]) -> list[tuple[float, int]]:
        cache, seen, found = empty, 0, []
        for end in range(len(text) // 2 + 1, len(text)):
            scores, *cache = predictor.run([piragua.to_tensor([text[seen:end]]), *cache])
            seen, row = end, scores.numpy()[0].astype(np.float64)
            found.append((row[text[end]] - np.logaddexp.reduce(row), int(row.argmax())))
        return found

    return run


def exported(engine: str, folder: Path, published: Path, threads: int) -> Continue:
    """Run the same file of one step on a peer."""
    step, config = ENGINES[engine].load(folder, threads, "float32"), _config(published)
    width = config["hidden_size"] // config["num_attention_heads"]
    empty = np.zeros((1, 0, config["num_key_value_heads"], width), np.float32)

    def run(prompt: list[int], count: int) -> list[int]:
        ids, cache, tokens = prompt, [empty] * (2 * config["num_hidden_layers"]), []
        for _ in range(count):
            scores, *cache = step(np.array([ids]), *cache)
            ids = [int(scores.argmax())]
            tokens += ids
        return tokens

    return run


def transformers(libraries: Path, published: Path, dtype: str, threads: int) -> Continue:
    """Run `generate` of Transformers on PyTorch."""
    sys.path.insert(0, str(libraries))
    import torch
    from transformers import LlamaForCausalLM

    torch.set_num_threads(threads)
    model = LlamaForCausalLM.from_pretrained(published, dtype=getattr(torch, dtype))
    model.generation_config.eos_token_id = None

    def run(prompt: list[int], count: int) -> list[int]:
        ids = torch.tensor([prompt])
        options = {"attention_mask": torch.ones_like(ids), "do_sample": False}
        with torch.inference_mode():
            return model.generate(ids, max_new_tokens=count, **options)[0, len(prompt) :].tolist()

    return run


def paddlenlp(package: str, libraries: Path, published: Path, dtype: str) -> Continue:
    """Run the eager `generate` of PaddleNLP as it is published, on piragua or on Paddle."""
    sys.path.insert(0, str(libraries))
    if package == "piragua":
        importlib.import_module(package).install_as_paddle()
    import ml_dtypes  # noqa: F401  # it gives NumPy the file's dtype
    import paddle
    from paddlenlp.transformers import LlamaConfig, LlamaForCausalLM
    from safetensors.numpy import load_file

    paddle.set_default_dtype(dtype)
    model = LlamaForCausalLM(LlamaConfig(**_config(published) | {"dtype": dtype}))
    parameters = model.state_dict()
    for name, weight in load_file(published / "model.safetensors").items():
        array = np.ascontiguousarray(weight.T if "_proj" in name else weight, np.float32)
        parameters[name.replace("model.", "llama.")].set_value(paddle.to_tensor(array).cast(dtype))
    model.eval()

    def run(prompt: list[int], count: int) -> list[int]:
        options = {"decode_strategy": "greedy_search", "use_cache": True, "eos_token_id": -1}
        ids = paddle.to_tensor([prompt])
        options["attention_mask"] = paddle.ones_like(ids)
        return model.generate(ids, max_new_tokens=count, **options)[0][0].tolist()

    return run


def _write_step(dtype: str, folder: str) -> None:
    generate = example()
    generate.export(generate.pretrained(dtype), f"{folder}/model", dtype)


def _write_gguf(source: str, file: str) -> None:
    import gguf
    from safetensors.torch import load_file

    config, writer = _config(Path(source)), gguf.GGUFWriter(file, "llama")
    width = config["hidden_size"] // config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads(Path(source, "tokenizer.json").read_text())
    numbers, special = tokenizer["model"]["vocab"], {x["id"] for x in tokenizer["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(numbers, key=numbers.get))
    writer.add_token_types([kinds[number in special] for number in range(len(numbers))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    for name, tensor in load_file(Path(source, "model.safetensors")).items():
        array = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns a feature with its neighbour
            halves = array.reshape(-1, 2, width // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        for published, own in _GGUF_NAMES.items():
            name = name.replace(published, own)
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    {"step": _write_step, "gguf": _write_gguf}[sys.argv[1]](*sys.argv[2:])
