"""Sentences whose words are labelled with their roles towards a verb."""

from __future__ import annotations

import gzip
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from piragua._src.data.datasets import Dataset
from piragua._src.dispatch import Array
from piragua._src.download import File, dataset_file, loading
from piragua._src.text.base import MODEL_SITE, files_in, numbered

__all__ = ["Conll05st"]

_SOURCES = {
    "data_file": ("conll05st/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc"),
    "word_dict_file": ("conll05st%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa"),
    "verb_dict_file": ("conll05st%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c"),
    "target_dict_file": ("conll05st%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751"),
    "emb_file": ("conll05st%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7"),
}
_WORDS, _ROLES = "test.wsj.words.gz", "test.wsj.props.gz"
_BRACKETS = re.compile(r"(?:\(([^*]+))?\*(\))?")  # a role may open before the star, and close after
_UNKNOWN_ID = 0
_REACH = 2  # the words on each side of the verb that are its context


def _lines(path: Path) -> list[str]:
    with loading(path):
        return [line.strip().decode() for line in path.read_bytes().splitlines()]


def _tags(brackets: Sequence[str]) -> list[str]:
    """Return for each word "B-" and the role that it begins, "I-" and one it is inside, or "O"."""
    tags, role = [], None
    for text in brackets:
        if (parts := _BRACKETS.fullmatch(text)) is None:
            raise ValueError(f"{text!r:.40} is not the label of a role")
        begun, closing = parts.groups()
        tags.append(f"B-{begun}" if begun else f"I-{role}" if role else "O")
        role = None if closing else begun or role
    return tags


def _propositions(archive: Path) -> Iterator[tuple[list[str], str, list[str]]]:
    """Yield for each verb its sentence, its stem and the tags of the words."""
    files = files_in(archive, [_WORDS, _ROLES])
    words, roles = (gzip.decompress(files[name]).splitlines() for name in (_WORDS, _ROLES))
    rows = zip(words, (line.decode().split() for line in roles), strict=True)
    for is_sentence, group in itertools.groupby(rows, lambda row: bool(row[1])):
        if is_sentence:
            tokens, labels = zip(*group, strict=True)
            sentence = [token.strip().decode() for token in tokens]
            stems, *columns = zip(*labels, strict=True)
            for stem, column in zip((x for x in stems if x != "-"), columns, strict=False):
                yield sentence, stem, _tags(column)


class Conll05st(Dataset[tuple[Array, ...]]):
    """The test set of CoNLL 2005, with a sample for each verb.

    A sample has nine ids for each word: the word, the five words around the verb, the verb's stem,
    whether the word is one of those five, and its tag.
    """

    def __init__(
        self,
        data_file: File = None,
        word_dict_file: File = None,
        verb_dict_file: File = None,
        target_dict_file: File = None,
        emb_file: File = None,
        download: bool = True,
    ) -> None:
        given = data_file, word_dict_file, verb_dict_file, target_dict_file, emb_file
        archive, words, verbs, targets, embedding = (
            dataset_file(option, file, download, f"{MODEL_SITE}/{name}", md5sum, "conll05st")
            for file, (option, (name, md5sum)) in zip(given, _SOURCES.items(), strict=True)
        )
        self.data_file, self.emb_file = str(archive), str(embedding)
        self.word_dict, self.predicate_dict = numbered(_lines(words)), numbered(_lines(verbs))
        roles = sorted({tag[2:] for tag in _lines(targets) if tag.startswith(("B-", "I-"))})
        self.label_dict = numbered([*(f"{side}-{role}" for role in roles for side in "BI"), "O"])
        with loading(archive):
            found = list(_propositions(archive))
        self.sentences = [sentence for sentence, _, _ in found]
        self.predicates = [stem for _, stem, _ in found]
        self.labels = [tags for _, _, tags in found]

    def __getitem__(self, idx: int) -> tuple[Array, ...]:
        sentence, tags = self.sentences[idx], self.labels[idx]
        verb, count = tags.index("B-V"), len(sentence)
        context = [*["bos"] * _REACH, *sentence, *["eos"] * _REACH][verb : verb + 2 * _REACH + 1]
        fields = (
            [self.word_dict.get(word, _UNKNOWN_ID) for word in sentence],
            *([self.word_dict.get(word, _UNKNOWN_ID)] * count for word in context),
            [self.predicate_dict[self.predicates[idx]]] * count,
            [int(abs(place - verb) <= _REACH) for place in range(count)],
            [self.label_dict[tag] for tag in tags],
        )
        return tuple(map(np.array, fields))

    def __len__(self) -> int:
        return len(self.sentences)

    def get_dict(self) -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
        """Return the ids of the words, of the stems of verbs, and of the tags."""
        return self.word_dict, self.predicate_dict, self.label_dict

    def get_embedding(self) -> str:
        """Return the path of the words' trained embeddings."""
        return self.emb_file
