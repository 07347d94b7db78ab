"""The suites of SmolLM2-135M: `decoding`, `prompt`, `generate` and `perplexity`."""

import argparse
import contextlib
import functools
import hashlib
import math
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import bandwidth
import llama_cpp
import llamas
import numpy as np
from engines import ENGINES
from models import Decoder, prepare
from processes import Reply, Worker, libraries, progress
from race import race, start
from table import Table

WEIGHTS = ("float32", "bfloat16", "int8", "int4")
FLOATS = WEIGHTS[:2]
TITLES = {name: engine.title for name, engine in ENGINES.items()} | {
    "llama.cpp": "llama.cpp",
    "transformers": "Transformers",
}
LIMIT, SHARE, RATIO = "Memory's limit", "piragua, % of the limit", "piragua ÷ fastest peer"

PROMPT_TOKENS = 512
TEXT = "".join(topics[name] for name in ("objects", "execmodel"))  # of Python's own manual
PART_TOKENS, PARTS = 256, 3  # of that text, for the perplexity

_TRANSFORMERS = ["transformers==5.27.1", "gguf==0.19.0"]
# PaddleNLP asks for an old NumPy, and for much that `generate` never imports.
_PADDLENLP = ["paddlenlp==3.0.0b4"]
_PADDLENLP_NEEDS = [
    *("aistudio-sdk==0.2.6", "datasets==5.0.1", "huggingface-hub==0.36.2", "tokenizers==0.21.4"),
    *("colorama", "colorlog", "fastapi", "jieba", "jinja2", "ml-dtypes", "omegaconf==2.4.0"),
    *("pip", "regex", "rich", "sentencepiece", "seqeval", "setuptools"),
]


def measure(options: argparse.Namespace) -> Table:
    """Write tokens one at a time, with each kind of weights."""
    title = f"Tokens a second, threads: {options.threads}"
    table = Table(title, [*_titles(options), LIMIT, SHARE, RATIO])
    for weights in _chosen(WEIGHTS, options):
        progress(f"Decoding: {weights}")
        with contextlib.ExitStack() as stack:
            workers = _engines(weights, stack, options)
            workers[LIMIT] = stack.enter_context(_reader(weights, options))
            _add_row(table, weights, workers, 1, options.tokens, options)
    table.notes += [
        f"Each engine writes {options.tokens} tokens after one. The limit is how often a second "
        "a bare loop reads as many bytes as piragua's weights have, in turns with the engines.",
        "llama.cpp has the types F32, BF16, Q8_0 and Q4_0, and the faster of its two attentions.",
    ]
    return table


def measure_prompt(options: argparse.Namespace) -> Table:
    """Read a long prompt, up to the first new token."""
    title = f"Tokens a second in a prompt of {PROMPT_TOKENS}, threads: {options.threads}"
    table = Table(title, [*_titles(options), RATIO])
    for weights in _chosen(WEIGHTS, options):
        progress(f"Prompt: {weights}")
        with contextlib.ExitStack() as stack:
            _add_row(table, weights, _engines(weights, stack, options), PROMPT_TOKENS, 1, options)
    return table


def measure_generate(options: argparse.Namespace) -> Table:
    """Run PaddleNLP's eager `generate` on piragua and on Paddle."""
    title = f"Tokens a second of PaddleNLP's `generate`, threads: {options.threads}"
    table = Table(title, ["piragua", "Paddle", LIMIT, SHARE, RATIO])
    folder = libraries("paddlenlp", sys.executable, options.peers, _PADDLENLP, _PADDLENLP_NEEDS)
    for dtype in _chosen(FLOATS, options):
        progress(f"PaddleNLP: {dtype}")
        with contextlib.ExitStack() as stack:
            workers = {LIMIT: stack.enter_context(_reader(dtype, options))}
            for package in ("paddle", "piragua") if dtype == "float32" else ("piragua",):
                if package in (options.engine or TITLES):
                    job = partial(llamas.paddlenlp, package, folder, _published(), dtype)
                    worker = start(package, job, options.threads, options)
                    workers[package] = stack.enter_context(worker)
            _add_row(table, dtype, workers, 1, options.tokens, options)
    table.notes.append("Paddle has no kernels for this model in bfloat16 on a CPU.")
    return table


def measure_perplexity(options: argparse.Namespace) -> Table:
    """Report what each kind of weights loses against float32, on piragua and on llama.cpp."""
    kinds, found = dict.fromkeys(["float32", *_chosen(WEIGHTS, options)]), {}
    engines = [name for name in ("piragua", "llama.cpp") if name in (options.engine or TITLES)]
    if "piragua" in engines:
        scored = {weights: _scored(weights, options) for weights in kinds}
        found["piragua"] = {
            weights: (math.exp(-np.mean(logs)), np.mean(likeliest == scored["float32"][1]))
            for weights, (logs, likeliest) in scored.items()
        }
    if "llama.cpp" in engines:
        progress("Perplexity: llama.cpp")
        files = {weights: _gguf(weights, options) for weights in kinds}
        found["llama.cpp"] = llama_cpp.losses(files, TEXT, PART_TOKENS, PARTS, options)
    columns = [f"{name}, {what}" for name in engines for what in ("perplexity", "% equal tokens")]
    table = Table("Loss against float32", columns)
    for weights in kinds:
        pairs = (found[name][weights] for name in engines)
        figures = [float(x) for perplexity, share in pairs for x in (perplexity, 100 * share)]
        table.rows[weights] = dict(zip(columns, figures, strict=True))
    table.notes.append(
        f"The text is {PARTS} parts of Python's manual, of {PART_TOKENS} tokens each. Their second "
        "halves are scored. A token is equal if the same engine finds it likeliest in float32 too."
    )
    return table


def _scored(weights: str, options: argparse.Namespace) -> np.ndarray:
    """Return a row of log probabilities, and a row of the likeliest tokens."""
    progress(f"Perplexity: {weights}")
    job = partial(llamas.scoring, _step(weights, options), _dtype(weights), options.threads)
    parts = np.reshape(_tokens()[: PARTS * PART_TOKENS], (PARTS, -1)).tolist()
    with start("piragua", job, options.threads, options) as worker:
        return np.concatenate([worker.run(part).result for part in parts]).T


def _chosen(kinds: Sequence[str], options: argparse.Namespace) -> list[str]:
    return [weights for weights in kinds if weights in (options.weights or kinds)]


def _titles(options: argparse.Namespace) -> list[str]:
    return [title for name, title in TITLES.items() if name in (options.engine or TITLES)]


def _dtype(weights: str) -> str:
    return weights if weights in FLOATS else "float32"


@functools.cache
def _published() -> Path:
    from huggingface_hub import hf_hub_download

    names = "config.json", "tokenizer.json", "model.safetensors"
    files = [hf_hub_download(llamas.example().MODEL, name) for name in names]
    return Path(files[0]).parent


@functools.cache
def _tokens() -> list[int]:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(_published() / "tokenizer.json")).compile().encode(TEXT).ids


def _step(weights: str, options: argparse.Namespace) -> Path:
    source = hashlib.sha256(llamas.EXAMPLE.read_bytes()).hexdigest()[:8]
    model = Decoder(_dtype(weights), None if weights in FLOATS else weights, source)
    return prepare(f"smollm2-{weights}", model, (), options.peers, as_onnx=weights == "float32")


def _transformers(options: argparse.Namespace) -> Path:
    return libraries("transformers", options.torch, options.peers, [], _TRANSFORMERS)


def _gguf(weights: str, options: argparse.Namespace) -> Path:
    return llama_cpp.gguf(weights, _published(), _transformers(options), options)


def _engines(
    weights: str, stack: contextlib.ExitStack, options: argparse.Namespace
) -> dict[str, Worker]:
    """Start those that were asked for and have such weights. piragua comes last."""
    threads, workers = options.threads, {}
    for name in reversed([name for name in TITLES if name in (options.engine or TITLES)]):
        if name == "piragua":
            job = partial(llamas.compiled, _step(weights, options), _dtype(weights), threads)
            workers[name] = start(name, job, threads, options)
        elif name == "llama.cpp":
            workers[name] = llama_cpp.Bench(_gguf(weights, options), options)
        elif name == "transformers" and weights in FLOATS:
            folder = _transformers(options)
            job = partial(llamas.transformers, folder, _published(), weights, threads)
            workers[name] = Worker(options.torch, job, threads)
        elif weights == "float32":
            job = partial(llamas.exported, name, _step(weights, options), _published(), threads)
            workers[name] = start(name, job, threads, options)
        else:
            continue
        stack.enter_context(workers[name])
    return workers


class _Reader(Worker):
    """Takes part in a race by reading memory: once for each token that it is asked for."""

    def run(self, prompt: list[int], count: int, *, repeats: int, seconds: float) -> Reply:
        """Return the time of `count` reads, at the speed of the fastest of a few."""
        read = partial(super().run, repeats=2, seconds=math.inf)
        return Reply(None, [count * min(min(read(n).seconds) for n in bandwidth.STREAMS)])


def _reader(weights: str, options: argparse.Namespace) -> Worker:
    size = (_step(weights, options) / "model.pdiparams").stat().st_size
    job = partial(bandwidth.reader, size, options.threads)
    return _Reader(sys.executable, job, options.threads)


def _add_row(
    table: Table,
    weights: str,
    workers: dict[str, Worker],
    length: int,
    count: int,
    options: argparse.Namespace,
) -> None:
    """Race from a prompt of `length` tokens. In float32, all must write what the first one does."""
    written: list[list[int]] = []

    def fault_in(tokens: list[int] | None) -> str | None:
        if tokens is None or weights != "float32":
            return None
        written.append(tokens)
        return None if tokens == written[0] else f"it gives {tokens}, not {written[0]}"

    seconds, faults = race(workers, (_tokens()[:length], count), fault_in, options)
    rates = {name: max(length, count) / time for name, time in seconds.items()}
    row = {TITLES[name]: rate for name, rate in rates.items() if name in TITLES}
    ours, peers = row.get("piragua"), [rate for name, rate in row.items() if name != "piragua"]
    if ours and peers:
        row[RATIO] = ours / max(peers)
    if LIMIT in rates:
        row[LIMIT] = rates[LIMIT]
        row |= {SHARE: 100 * ours / rates[LIMIT]} if ours else {}
    table.rows[weights] = row
    table.faults[weights] = {TITLES.get(name, LIMIT): fault for name, fault in faults.items()}
