"""Pairs of sentences. A sample has the ids of the source, of the target and of its next words."""

from __future__ import annotations

from collections import Counter
from typing import Any

from piragua._src.core.errors import require
from piragua._src.download import File, dataset_file, loading
from piragua._src.text.base import (
    END,
    MODEL_SITE,
    START,
    UNKNOWN,
    Records,
    chosen_mode,
    files_in,
    numbered,
)

__all__ = ["WMT14", "WMT16"]

_MARKS = START, END, UNKNOWN
_START_ID, _END_ID, _UNKNOWN_ID = range(3)
_LONGEST_OF_WMT14 = 80
_LANGUAGES = "en", "de"  # in the order of WMT16's columns


def _pairs(content: bytes) -> list[list[str]]:
    rows = (line.decode().strip().split("\t") for line in content.split(b"\n"))
    return [row for row in rows if len(row) == 2]


def _reversed(vocabulary: dict[str, int]) -> dict[int, str]:
    return {number: word for word, number in vocabulary.items()}


class _Translations(Records):
    src_dict: dict[str, int]
    trg_dict: dict[str, int]

    def _read(self, pairs: list[list[str]], longest: float = float("inf")) -> None:
        self.data = []
        for source_text, target_text in pairs:
            source = [self.src_dict.get(word, _UNKNOWN_ID) for word in source_text.split()]
            target = [self.trg_dict.get(word, _UNKNOWN_ID) for word in target_text.split()]
            source = [_START_ID, *source, _END_ID]
            if max(len(source), len(target)) <= longest:
                self.data.append((source, [_START_ID, *target], [*target, _END_ID]))
        self.src_ids, self.trg_ids, self.trg_ids_next = (
            [sample[part] for sample in self.data] for part in range(3)
        )


class WMT14(_Translations):
    """French and English sentences of up to 80 words, with `dict_size` words in each language."""

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        dict_size: int = -1,
        download: bool = True,
    ) -> None:
        self.mode, self.dict_size = chosen_mode(mode, ("train", "test", "gen")), dict_size
        require(dict_size >= len(_MARKS), "dict_size", dict_size, f"at least {len(_MARKS)}")
        source = f"{MODEL_SITE}/wmt/wmt14.tgz", "0791583d57d5beb693b9414c5b36798c"
        path = dataset_file("data_file", data_file, download, *source, "wmt14")
        self.data_file, own = str(path), f"{self.mode}/{self.mode}"
        with loading(path):
            files = files_in(path, ["src.dict", "trg.dict", own])
            self.src_dict, self.trg_dict = (
                numbered(line.strip().decode() for line in files[name].splitlines()[:dict_size])
                for name in ("src.dict", "trg.dict")
            )
            if any(tuple(words)[: len(_MARKS)] != _MARKS for words in self.get_dict()):
                raise ValueError(f"its vocabularies must start with {', '.join(_MARKS)}")
            self._read(_pairs(files[own]), _LONGEST_OF_WMT14)

    def get_dict(self, reverse: bool = False) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """Return the ids of the source's and the target's words, or with `reverse` the words."""
        if reverse:
            return _reversed(self.src_dict), _reversed(self.trg_dict)
        return self.src_dict, self.trg_dict


class WMT16(_Translations):
    """English and German captions. `lang` is the source, and the commonest words have ids."""

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        src_dict_size: int = -1,
        trg_dict_size: int = -1,
        lang: str = "en",
        download: bool = True,
    ) -> None:
        self.mode, self.lang = chosen_mode(mode, ("train", "test", "val")), lang
        require(lang in _LANGUAGES, "lang", lang, "en or de")
        for name, size in (("src_dict_size", src_dict_size), ("trg_dict_size", trg_dict_size)):
            require(size >= len(_MARKS), name, size, f"at least {len(_MARKS)}")
        source = f"{MODEL_SITE}/wmt/wmt16.tar.gz", "0c38be43600334966403524a40dcd81e"
        path = dataset_file("data_file", data_file, download, *source, "wmt16")
        self.data_file, names = str(path), ["wmt16/train", f"wmt16/{self.mode}"]
        direction = 1 if lang == _LANGUAGES[0] else -1
        with loading(path):
            files = files_in(path, names)
            train, own = ([pair[::direction] for pair in _pairs(files[name])] for name in names)
        self.src_dict = _commonest([source for source, _ in train], src_dict_size)
        self.trg_dict = _commonest([target for _, target in train], trg_dict_size)
        self.src_dict_size, self.trg_dict_size = len(self.src_dict), len(self.trg_dict)
        self._read(own)

    def get_dict(self, lang: str, reverse: bool = False) -> dict[Any, Any]:
        """Return the ids of a language's words, or with `reverse` the words of its ids."""
        require(lang in _LANGUAGES, "lang", lang, "en or de")
        vocabulary = self.src_dict if lang == self.lang else self.trg_dict
        return _reversed(vocabulary) if reverse else vocabulary


def _commonest(sentences: list[str], size: int) -> dict[str, int]:
    counts = Counter(word for text in sentences for word in text.split() if word not in _MARKS)
    return numbered([*_MARKS, *(word for word, _ in counts.most_common(size - len(_MARKS)))])
