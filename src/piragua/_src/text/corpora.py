"""Reviews for sentiment analysis, and sentences for language models.

As in Paddle, the words of their vocabularies are bytes, and the marks such as "<unk>" are text.
"""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from piragua._src.core.errors import require
from piragua._src.download import File, dataset_file, loading, members_of
from piragua._src.text.base import (
    DATA_SITE,
    END,
    START,
    UNKNOWN,
    Records,
    chosen_mode,
    files_in,
    numbered,
)

__all__ = ["Imdb", "Imikolov"]

Word = bytes | str

_REVIEW = re.compile(r"aclImdb/(train|test)/(pos|neg)/.*\.txt")
_PUNCTUATION = string.punctuation.encode()


def _vocabulary(counts: Counter[Word], cutoff: int) -> dict[Word, int]:
    """Number the words that occur more than `cutoff` times, the commonest first."""

    def rank(word: Word) -> tuple[int, bytes]:
        return -counts[word], word.encode() if isinstance(word, str) else word

    return numbered([*sorted((x for x in counts if counts[x] > cutoff), key=rank), UNKNOWN])


def _reviews(archive: Path) -> Iterator[tuple[str, str, bytes]]:
    """Yield the mode and the verdict of each review, and its text without punctuation."""
    for path, content in members_of(archive, lambda path: bool(_REVIEW.fullmatch(str(path)))):
        yield path.parts[1], path.parts[2], content.translate(None, _PUNCTUATION).lower()


class Imdb(Records):
    """Film reviews: the ids of the words, and the label 0 for praise or 1 for blame.

    `word_idx` has the words that occur more than `cutoff` times.
    """

    def __init__(
        self, data_file: File = None, mode: str = "train", cutoff: int = 150, download: bool = True
    ) -> None:
        self.mode = chosen_mode(mode)
        source = f"{DATA_SITE}/imdb%2FaclImdb_v1.tar.gz", "7c2ac02c03563afcf9b574c7e56c153a"
        path = dataset_file("data_file", data_file, download, *source, "imdb")
        self.data_file = str(path)
        counts: Counter[Word] = Counter()
        texts: dict[str, list[bytes]] = {"pos": [], "neg": []}
        with loading(path):
            for part, verdict, text in _reviews(path):
                counts.update(text.split())
                if part == self.mode:
                    texts[verdict].append(text)
            if not counts:
                raise ValueError("it has no reviews in aclImdb")
        self.word_idx = _vocabulary(counts, cutoff)
        unknown = self.word_idx[UNKNOWN]
        self.labels = [0] * len(texts["pos"]) + [1] * len(texts["neg"])
        self.docs = [
            [self.word_idx.get(word, unknown) for word in text.split()]
            for text in (*texts["pos"], *texts["neg"])
        ]
        self.data = [(doc, [label]) for doc, label in zip(self.docs, self.labels, strict=True)]


class Imikolov(Records):
    """The Penn Treebank: runs of `window_size` words for "NGRAM", or whole sentences for "SEQ".

    A sentence comes with its next words, and is left out if longer than a positive `window_size`.
    """

    def __init__(
        self,
        data_file: File = None,
        data_type: str = "NGRAM",
        window_size: int = -1,
        mode: str = "train",
        min_word_freq: int = 50,
        download: bool = True,
    ) -> None:
        self.data_type, self.mode = data_type.upper(), chosen_mode(mode)
        require(self.data_type in ("NGRAM", "SEQ"), "data_type", data_type, "NGRAM or SEQ")
        require(self.data_type == "SEQ" or window_size > 0, "window_size", window_size, "positive")
        self.window_size, self.min_word_freq = window_size, min_word_freq
        source = f"{DATA_SITE}/imikolov%2Fsimple-examples.tgz", "30177ea32e27c525793142b6bf2c8e2d"
        path = dataset_file("data_file", data_file, download, *source, "imikolov")
        self.data_file = str(path)
        names = [f"data/ptb.{part}.txt" for part in ("train", "valid", self.mode)]
        with loading(path):
            files = files_in(path, names)
        train, valid, own = (files[name].splitlines() for name in names)
        counts: Counter[Word] = Counter()
        for line in (*train, *valid):
            counts.update([START, *line.split(), END])
        self.word_idx = _vocabulary(counts, min_word_freq)
        self.data = [sample for line in own for sample in self._samples(line)]

    def _samples(self, line: bytes) -> list[Sequence[int | list[int]]]:
        unknown, size = self.word_idx[UNKNOWN], self.window_size
        words: list[Word] = [START, *line.split(), END]
        ids = [self.word_idx.get(word, unknown) for word in words]
        if self.data_type == "NGRAM":
            return [tuple(ids[start : start + size]) for start in range(len(ids) - size + 1)]
        return [] if 0 < size < len(ids) - 1 else [(ids[:-1], ids[1:])]
