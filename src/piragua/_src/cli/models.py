"""How every command names a model, and the shapes of its inputs."""

from __future__ import annotations

import contextlib
import glob
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import click

from piragua._src import formats
from piragua._src.compiler import backends
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.options import Options
from piragua._src.core.meta import Meta

Command = TypeVar("Command", bound=Callable[..., Any])

NAMING = (
    "MODEL is a program file, a folder, the path that a model's files start with, or a Hugging "
    "Face repository: hf://OWNER/NAME[@REVISION][/PATH]."
)
_REPOSITORY = re.compile(r"hf://(?P<name>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<path>.*))?")
_MODEL_FILES = ["*.json", "*.pdmodel", "*.pdiparams", "__model__", "__params__"]
_ONNX_FILES = ["*.onnx", "*.onnx?data"]


def model_argument(command: Command) -> Command:
    """Give a command the parameters `model` and `weights`, which `load` takes."""
    weights = click.option(
        "--weights", type=click.Path(exists=True), help="If they are not beside the program."
    )
    return click.argument("model")(weights(command))


shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]1,3,48,320",
    help="The shape of an input. Repeat it for others, by name or in their order.",
)

precision_option = click.option(
    "--precision",
    "precisions",
    multiple=True,
    type=click.Choice(["bfloat16", "int8"]),
    callback=lambda ctx, param, names: _usable(names),
    help="Let products and convolutions read narrower numbers.",
)


def _usable(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in host_backend().precisions:
            raise click.BadParameter(f"this processor has no instructions for {name}")
    return names


def host_backend() -> Backend:
    """Return the back end of this machine's processor."""
    backend = backends.for_device(None)
    if backend is None:
        raise ValueError("generated code cannot run here; `piragua doctor` says why")
    return backend


def predictor_options(precisions: Collection[str], threads: int | None = None) -> Options:
    """Return the options that a predictor compiles with."""
    return Options(threads=threads, freeze_parameters=True, precisions=tuple(precisions))


def load(name: str, weights: str | None = None) -> formats.Model:
    """Return the model that a user named."""
    return formats.load_model(locate(name), weights)


def locate(name: str) -> Path:
    """Return the path that a name stands for. A repository's model is downloaded first."""
    if not name.startswith("hf://"):
        return Path(name)
    parts = _REPOSITORY.fullmatch(name)
    inner = PurePosixPath((parts and parts["path"]) or "")
    if parts is None or inner.is_absolute() or ".." in inner.parts:
        raise ValueError(f"{name} is not of the form hf://OWNER/NAME[@REVISION][/PATH]")
    if inner.name:  # a file, a prefix or a folder
        path = glob.escape(str(inner))
        weights = glob.escape(str(inner.with_suffix(".pdiparams")))
        suffixed = (path + pattern[1:] for pattern in (*_MODEL_FILES[:3], *_ONNX_FILES))
        wanted = [path, f"{path}/*", weights, f"{path}?data", *suffixed]
        return _downloaded(parts, wanted, []) / inner
    folder = _downloaded(parts, _MODEL_FILES, ["*/*"])
    if any(next(folder.glob(pattern), None) for pattern in _MODEL_FILES[1:]):  # not just settings
        return folder
    return _downloaded(parts, _ONNX_FILES, ["*/*"])


def _downloaded(parts: re.Match[str], wanted: list[str], unwanted: list[str]) -> Path:
    try:
        import huggingface_hub
    except ImportError:
        raise ValueError(f"{parts[0]} needs huggingface_hub: pip install 'piragua[hub]'") from None
    try:
        folder = huggingface_hub.snapshot_download(
            parts["name"],
            revision=parts["revision"],
            allow_patterns=wanted,
            ignore_patterns=unwanted,
        )
    except Exception as error:  # its HTTP client's errors differ from one release to the next
        raise OSError(f"cannot download {parts[0]}: {error!s:.300}") from None
    return Path(folder)


def by_input(model: formats.Model, given: Sequence[tuple[str | None, Any]]) -> dict[str, Any]:
    """Return what is given for each input. Items with no name go to the others, in order."""
    names = [name for name, _ in given if name is not None]
    free = [name for name in model.inputs if name not in names]
    for name in names:
        if name not in model.inputs:
            raise ValueError(f"the model has no input {name!r}; it has {list(model.inputs)}")
        if names.count(name) > 1:
            raise ValueError(f"the input {name!r} is given twice")
    if len(given) > len(model.inputs):
        raise ValueError(f"{len(given)} inputs are given, but the model has {list(model.inputs)}")
    return {free.pop(0) if name is None else name: item for name, item in given}


def input_metas(model: formats.Model, shapes: Sequence[str]) -> dict[str, Meta]:
    """Return what the model declares for each input, but with the shapes that `--shape` gives."""
    metas = model.input_metas()
    for name, shape in by_input(model, list(map(_parse_shape, shapes))).items():
        metas[name] = metas[name]._replace(shape=shape)
    return metas


@contextlib.contextmanager
def blaming_inputs(model: formats.Model, given: Iterable[Meta]) -> Iterator[None]:
    """Name the input, if a block fails on one of another shape than the model declares."""
    try:
        yield
    except ValueError as error:
        for (name, declared), meta in zip(model.input_metas().items(), given, strict=True):
            wanted, found = list(declared.shape), list(meta.shape)
            pairs = zip(wanted, found, strict=False)
            if len(wanted) != len(found) or any(a not in (-1, b) for a, b in pairs):
                raise ValueError(f"input {name!r} is {found}, not {wanted}: {error}") from None
        raise


def _parse_shape(text: str) -> tuple[str | None, tuple[int, ...]]:
    name, is_named, lengths = text.rpartition("=")
    lengths = lengths.strip("[]() ")
    if not re.fullmatch(r"([0-9]{1,18}( *[,xX×] *(?=[0-9])|,?$))*", lengths):
        raise click.UsageError(f"--shape needs lengths such as 1,3,48,320, not {text!r}")
    return name if is_named else None, tuple(map(int, re.findall("[0-9]+", lengths)))
