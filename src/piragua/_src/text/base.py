"""What the data sets share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from piragua._src.core.errors import require
from piragua._src.data.datasets import Dataset
from piragua._src.dispatch import Array
from piragua._src.download import members_of

Word = TypeVar("Word")

DATA_SITE = "https://dataset.bj.bcebos.com"
MODEL_SITE = "https://paddlemodels.bj.bcebos.com"
START, END, UNKNOWN = "<s>", "<e>", "<unk>"


class Records(Dataset[tuple[Array, ...]]):
    """A data set whose samples are in `data`, each a sequence of numbers or of lists of them."""

    data: list[Sequence[Any]]

    def __getitem__(self, idx: int) -> tuple[Array, ...]:
        return tuple(map(np.array, self.data[idx]))

    def __len__(self) -> int:
        return len(self.data)


def chosen_mode(mode: str, modes: Sequence[str] = ("train", "test")) -> str:
    """Return `mode` in lower case, and refuse one that is not in `modes`."""
    require(mode.lower() in modes, "mode", mode, f"one of {list(modes)}")
    return mode.lower()


def numbered(words: Iterable[Word]) -> dict[Word, int]:
    """Return the position of each word."""
    return {word: number for number, word in enumerate(words)}


def files_in(archive: Path, endings: Collection[str]) -> dict[str, bytes]:
    """Return, for each ending, the contents of the files of a tar archive whose path has it."""
    found: dict[str, bytes] = {}
    for path, content in members_of(archive, lambda path: str(path).endswith(tuple(endings))):
        ending = next(each for each in endings if str(path).endswith(each))
        found[ending] = found.get(ending, b"") + content
    if missing := [each for each in endings if each not in found]:
        raise ValueError(f"it has no file {missing[0]}")
    return found
