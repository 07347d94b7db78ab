"""`paddle.dataset`: the data sets of `vision` and `text`, as readers of Paddle 1's samples.

A name here starts with that of its module, such as `mnist_train` for `dataset.mnist.train`.
"""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from piragua._src.compat.readers import Reader
from piragua._src.dispatch import Array
from piragua._src.download import cache_folder, fetched
from piragua._src.text import corpora, roles, tables, translation
from piragua._src.text.base import END, START, UNKNOWN, files_in
from piragua._src.vision import datasets as pictures

DATA_HOME = str(cache_folder("dataset"))
_MEAN_COLOUR = np.array([103.94, 116.78, 123.68], np.float32)
Vocabulary = Mapping[Any, int]


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """Return the path of a file in the cache of data sets. Fetch it unless it is there."""
    return str(fetched(url, Path(DATA_HOME, module_name), md5sum, name=save_name))


def _reader(load: Callable[[], Any], convert: Callable[..., Any], cycle: bool = False) -> Reader:
    """Return a reader of the converted samples of a data set, which is loaded on first use."""
    load = functools.cache(load)

    def samples() -> Iterator[Any]:
        for _ in itertools.count() if cycle else range(1):
            yield from (convert(*load()[index]) for index in range(len(load())))

    return samples


def _as_lists(*arrays: Array) -> tuple[Any, ...]:
    return tuple(array.tolist() for array in arrays)


# Images are flat, with their channels first.


def _digits(mode: str) -> Reader:
    def convert(image: Array, label: Array) -> tuple[Array, int]:
        return np.ravel(image).astype(np.float32) / 255 * 2 - 1, label.item()

    return _reader(lambda: pictures.MNIST(mode=mode, backend="cv2"), convert)


def _cifar(kind: Any, mode: str, cycle: bool = False) -> Reader:
    def convert(image: Array, label: Array) -> tuple[Array, int]:
        return image.transpose(2, 0, 1).ravel().astype(np.float32) / 255, label.item()

    return _reader(lambda: kind(mode=mode, backend="cv2"), convert, cycle)


def _flowers(
    mode: str, buffered_size: int = 1024, use_xmap: bool = True, cycle: bool = False
) -> Reader:
    """Return a reader of squares of 224 pixels in BGR, less their mean. Training moves them."""

    def convert(image: Any, label: Array) -> tuple[Array, int]:
        size = [side * 256 // min(image.size) for side in image.size]
        left, top = (
            random.randint(0, n - 224) if mode == "train" else (n - 224) // 2 for n in size
        )
        pixels = np.asarray(image.convert("RGB").resize(size), np.float32)
        pixels = pixels[top : top + 224, left : left + 224, ::-1] - _MEAN_COLOUR
        pixels = pixels[:, ::-1] if mode == "train" and random.getrandbits(1) else pixels
        return pixels.transpose(2, 0, 1).ravel(), label.item() - 1

    return _reader(lambda: pictures.Flowers(mode=mode, backend="pil"), convert, cycle)


mnist_train, mnist_test = (functools.partial(_digits, mode) for mode in ("train", "test"))
cifar_train10, cifar_test10, cifar_train100, cifar_test100 = (
    functools.partial(_cifar, kind, mode)
    for kind in (pictures.Cifar10, pictures.Cifar100)
    for mode in ("train", "test")
)
flowers_train, flowers_test, flowers_valid = (
    functools.partial(_flowers, mode) for mode in ("train", "test", "valid")
)


def _housing(mode: str) -> Reader:
    return _reader(lambda: tables.UCIHousing(mode=mode), lambda *sample: sample)


housing_train, housing_test = (functools.partial(_housing, mode) for mode in ("train", "test"))
housing_feature_names = [
    "CRIM",
    "ZN",
    "INDUS",
    "CHAS",
    "NOX",
    "RM",
    "AGE",
    "DIS",
    "RAD",
    "TAX",
    "PTRATIO",
    "B",
    "LSTAT",
]


# Texts, in the numbers of a vocabulary that the script gives.


def imdb_word_dict() -> Vocabulary:
    """Return the numbers of the words that the reviews have more than 150 times."""
    return corpora.Imdb().word_idx


def _imdb(mode: str, word_idx: Vocabulary) -> Reader:
    @functools.cache
    def samples() -> list[tuple[list[int], int]]:
        reviews = corpora.Imdb(mode=mode, cutoff=0)
        numbers = [word_idx.get(word, word_idx[UNKNOWN]) for word in reviews.word_idx]
        return [([numbers[word] for word in text], label) for text, (label,) in reviews.data]

    return lambda: iter(samples())


imdb_train, imdb_test = (functools.partial(_imdb, mode) for mode in ("train", "test"))


class imikolov_DataType:
    """Whether a sample is `n` words in a row, or a sentence and the same one a word later."""

    NGRAM, SEQ = 1, 2


def imikolov_build_dict(min_word_freq: int = 50) -> Vocabulary:
    """Return the numbers of the words that occur more often than this."""
    return corpora.Imikolov(data_type="SEQ", min_word_freq=min_word_freq).word_idx


def _imikolov(part: str, word_idx: Vocabulary, n: int, data_type: int = 1) -> Reader:
    @functools.cache
    def lines() -> list[bytes]:
        name, archive = f"data/ptb.{part}.txt", corpora.Imikolov(data_type="SEQ").data_file
        return files_in(Path(archive), [name])[name].splitlines()

    def samples() -> Iterator[Any]:
        for line in lines():
            ids = [word_idx.get(word, word_idx[UNKNOWN]) for word in (START, *line.split(), END)]
            if data_type == imikolov_DataType.NGRAM:
                yield from (tuple(ids[start : start + n]) for start in range(len(ids) - n + 1))
            elif not 0 < n < len(ids) - 1:
                yield ids[:-1], ids[1:]

    return samples


imikolov_train, imikolov_test = (functools.partial(_imikolov, x) for x in ("train", "valid"))

_roles = functools.cache(roles.Conll05st)


def conll05_test() -> Reader:
    """Return a reader of sentences, each with a verb, its context and the roles of the words."""
    return _reader(_roles, _as_lists)


def conll05_get_dict() -> tuple[Vocabulary, ...]:
    """Return the numbers of the words, the verbs and the roles."""
    return _roles().get_dict()


def conll05_get_embedding() -> str:
    """Return the path of the trained vectors of the words."""
    return _roles().get_embedding()


def _wmt14(mode: str, dict_size: int) -> Reader:
    return _reader(lambda: translation.WMT14(mode=mode, dict_size=dict_size), _as_lists)


def _wmt16(mode: str, src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    settings = mode, src_dict_size, trg_dict_size, src_lang
    return _reader(lambda: translation.WMT16(None, *settings), _as_lists)


wmt14_train, wmt14_test, wmt14_gen = (
    functools.partial(_wmt14, x) for x in ("train", "test", "gen")
)
wmt16_train, wmt16_test, wmt16_validation = (
    functools.partial(_wmt16, mode) for mode in ("train", "test", "val")
)


def wmt14_get_dict(dict_size: int, reverse: bool = True) -> tuple[dict[Any, Any], ...]:
    """Return the two languages' words by number or, without `reverse`, the other way round."""
    return translation.WMT14(mode="test", dict_size=dict_size).get_dict(reverse)


def wmt16_get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """Return the numbers of a language's words or, with `reverse`, the other way round."""
    return translation.WMT16(None, "test", dict_size, dict_size).get_dict(lang, reverse)


# Ratings of films.

_ratings = functools.cache(tables.Movielens)
movielens_age_table = tables._AGES


def _movielens(mode: str, rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    def convert(*fields: Array) -> list[Any]:
        return [*(x.item() for x in fields[:5]), *_as_lists(*fields[5:])]

    return _reader(lambda: tables.Movielens(None, mode, test_ratio, rand_seed), convert)


movielens_train, movielens_test = (functools.partial(_movielens, x) for x in ("train", "test"))


def movielens_movie_info() -> Mapping[int, tables.Movie]:
    """Return the films by their numbers."""
    return _ratings().movie_info


def movielens_user_info() -> Mapping[int, tables.User]:
    """Return the users by their numbers."""
    return _ratings().user_info


def movielens_get_movie_title_dict() -> Vocabulary:
    """Return the numbers of the words in titles."""
    return _ratings().movie_title_dict


def movielens_movie_categories() -> Vocabulary:
    """Return the numbers of the genres."""
    return _ratings().categories_dict


def movielens_max_movie_id() -> int:
    """Return the highest number of a film."""
    return max(_ratings().movie_info)


def movielens_max_user_id() -> int:
    """Return the highest number of a user."""
    return max(_ratings().user_info)


def movielens_max_job_id() -> int:
    """Return the highest number of a job."""
    return max(user.job_id for user in _ratings().user_info.values())
