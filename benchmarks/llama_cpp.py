"""llama.cpp as a peer: conda-forge's build, its files of the model, and its own measurements."""

import argparse
import contextlib
import json
import re
import tempfile
from pathlib import Path

from processes import CACHE, HERE, CommandError, Reply, call, progress

BUILD = "llama.cpp=9222=cpu*"
TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


def program(name: str, options: argparse.Namespace) -> Path:
    """Return one of its programs. Unless `--llama` names their folder, micromamba installs them."""
    if options.llama:
        return options.llama / name
    prefix = CACHE / "llama.cpp"
    if not (prefix / "bin" / name).exists():
        progress(f"Installing llama.cpp in {prefix}")
        call("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", BUILD)
    return prefix / "bin" / name


def gguf(weights: str, published: Path, libraries: Path, options: argparse.Namespace) -> Path:
    """Return the model's file with such weights, made on first use."""
    file = CACHE / "models" / f"smollm2-{weights}.gguf"
    if not file.exists():
        progress(f"Preparing {file}")
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".draft")
        if weights == "float32":
            script = HERE / "llamas.py"
            call(options.torch, script, "gguf", published, draft, PYTHONPATH=str(libraries))
        else:
            floats = gguf("float32", published, libraries, options)
            call(program("llama-quantize", options), floats, draft, TYPES[weights])
        draft.rename(file)
    return file


class Bench(contextlib.AbstractContextManager):
    """Takes a `Worker`'s place in a race. Its times are `llama-bench`'s, which picks no tokens."""

    def __init__(self, file: Path, options: argparse.Namespace) -> None:
        self._command = program("llama-bench", options), "-m", file, "-t", options.threads
        self._flash = "0,1"  # the first turn tries both kinds of attention

    def run(self, prompt: list[int], count: int, *, repeats: int, seconds: float) -> Reply:
        """Time a prompt as long as this one if one token follows, and else that many tokens."""
        lengths = ("-p", len(prompt), "-n", 0) if count == 1 else ("-p", 0, "-n", count)
        report = call(*self._command, *lengths, "-fa", self._flash, "-r", 1, "-o", "json")
        best = min(json.loads(report), key=lambda test: test["avg_ns"])
        self._flash = str(int(best["flash_attn"]))
        return Reply(None, [nanoseconds / 1e9 for nanoseconds in best["samples_ns"]])

    def __exit__(self, *exception: object) -> None:
        pass


def losses(
    files: dict[str, Path], text: str, length: int, count: int, options: argparse.Namespace
) -> dict[str, tuple[float, float]]:
    """Return each file's perplexity, and its share of the likeliest tokens of the float32 file.

    They are for the second halves of the first `count` parts of a text, each of `length` tokens.
    """
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "text").write_text(text)
        command = program("llama-perplexity", options), "-t", options.threads, "-c", length
        command += "--chunks", count, "--kl-divergence-base", Path(folder, "scores")
        call(*command, "-m", files["float32"], "-f", Path(folder, "text"))
        for weights, file in files.items():
            report = call(*command, "-m", file, "--kl-divergence")
            found[weights] = _figure("Mean PPL(Q)", report), _figure("Same top p", report) / 100
    return found


def _figure(label: str, report: str) -> float:
    match = re.search(rf"{re.escape(label)} *: *([\d.]+)", report)
    if match is None:
        raise CommandError(f"llama-perplexity did not report {label!r}")
    return float(match[1])
