"""Tables of house prices and of film ratings."""

from __future__ import annotations

import re
import zipfile
from typing import NamedTuple

import numpy as np

from piragua._src.core import dtypes
from piragua._src.data.datasets import Dataset
from piragua._src.dispatch import Array
from piragua._src.download import File, dataset_file, loading
from piragua._src.text.base import DATA_SITE, MODEL_SITE, Records, chosen_mode, numbered

__all__ = ["Movielens", "UCIHousing"]

_HOUSING_COLUMNS = 14
_HOUSING_SHARE_TO_TRAIN = 0.8
_AGES = [1, 18, 25, 35, 45, 50, 56]  # where each group starts


class UCIHousing(Dataset[tuple[Array, Array]]):
    """House prices in Boston: 13 features, centred and divided by their range, and the price."""

    def __init__(self, data_file: File = None, mode: str = "train", download: bool = True) -> None:
        self.mode, self.dtype = chosen_mode(mode), dtypes.default_float().label
        source = f"{MODEL_SITE}/uci_housing/housing.data", "d4accdce7a25600298819f8e28e8d593"
        path = dataset_file("data_file", data_file, download, *source, "uci_housing")
        self.data_file = str(path)
        with loading(path):
            table = np.array(path.read_text().split(), np.float64).reshape(-1, _HOUSING_COLUMNS)
            features = table[:, :-1]
            table[:, :-1] = (features - features.mean(0)) / np.ptp(features, 0)
        count = int(len(table) * _HOUSING_SHARE_TO_TRAIN)
        self.data = table[:count] if self.mode == "train" else table[count:]

    def __getitem__(self, idx: int) -> tuple[Array, Array]:
        row = self.data[idx].astype(self.dtype)
        return row[:-1], row[-1:]

    def __len__(self) -> int:
        return len(self.data)


class Movie(NamedTuple):
    """A film. Its title is without the year."""

    index: int  # type: ignore[assignment]
    categories: list[str]
    title: str


class User(NamedTuple):
    """Someone who rates films. `age` is the number of their age group."""

    index: int  # type: ignore[assignment]
    is_male: bool
    age: int
    job_id: int


def _rows(archive: zipfile.ZipFile, table: str) -> list[list[str]]:
    name = f"ml-1m/{table}.dat"
    if name not in archive.namelist():
        raise ValueError(f"it has no file {name}")
    return [line.decode("latin-1").strip().split("::") for line in archive.read(name).splitlines()]


class Movielens(Records):
    """Ratings of films, of which a random `test_ratio` are for tests.

    A sample has the user's id, gender, age group and job; the film's id, categories and title
    words; and the rating, from -3 to 5.
    """

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        test_ratio: float = 0.1,
        rand_seed: int = 0,
        download: bool = True,
    ) -> None:
        self.mode, self.test_ratio, self.rand_seed = chosen_mode(mode), test_ratio, rand_seed
        source = f"{DATA_SITE}/movielens%2Fml-1m.zip", "c4d9eecfca2ab87c1945afe126590906"
        path = dataset_file("data_file", data_file, download, *source, "sentiment")  # as in Paddle
        self.data_file = str(path)
        with loading(path), zipfile.ZipFile(path) as archive:
            self.movie_info = {
                int(index): Movie(int(index), kinds.split("|"), re.sub(r"\(\d+\)$", "", title))
                for index, title, kinds in _rows(archive, "movies")
            }
            self.user_info = {
                int(index): User(int(index), gender == "M", _AGES.index(int(age)), int(job))
                for index, gender, age, job, _ in _rows(archive, "users")
            }
            films = self.movie_info.values()
            self.categories_dict = numbered(sorted({x for each in films for x in each.categories}))
            words = {word for each in films for word in each.title.lower().split()}
            self.movie_title_dict = numbered(sorted(words))
            self._read_ratings(_rows(archive, "ratings"))

    def _read_ratings(self, rows: list[list[str]]) -> None:
        users = {
            index: ([index], [int(not user.is_male)], [user.age], [user.job_id])
            for index, user in self.user_info.items()
        }
        films = {
            index: (
                [index],
                [self.categories_dict[category] for category in film.categories],
                [self.movie_title_dict[word] for word in film.title.lower().split()],
            )
            for index, film in self.movie_info.items()
        }
        are_tests = np.random.RandomState(self.rand_seed).random(len(rows)) < self.test_ratio
        self.data = []
        for (user, film, stars, _), is_test in zip(rows, are_tests, strict=True):
            if int(user) not in users or int(film) not in films:
                raise ValueError(f"it has no user {user}, or no film {film}")
            if is_test == (self.mode == "test"):
                self.data.append((*users[int(user)], *films[int(film)], [float(stars) * 2 - 5]))
