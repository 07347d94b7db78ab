"""Small made-up files in the formats of the published data sets."""

import gzip
import io
import pickle
import struct
import tarfile
import urllib.parse
import zipfile
from pathlib import Path

import numpy as np


def _tar(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def _lines(rows):
    return "".join(f"{row}\n" for row in rows).encode()


def _pictures(random, count, size):
    """Each class lights a band of its own."""
    labels = np.arange(count) % 10
    is_lit = np.arange(size) * 10 // size == labels[:, None]
    return (is_lit * 200 + random.integers(0, 50, (count, size))).astype("uint8"), labels


def _mnist(random, name):
    images, labels = _pictures(random, 640 if "train" in name else 128, 784)
    if "labels" in name:
        return gzip.compress(
            struct.pack(">II", 2049, len(labels)) + labels.astype("uint8").tobytes()
        )
    return gzip.compress(struct.pack(">IIII", 2051, len(labels), 28, 28) + images.tobytes(), 1)


def _cifar(random, name):
    images, labels = _pictures(random, 130, 3072)
    batch = pickle.dumps({b"data": images, b"labels": labels.tolist()}, 2)
    return _tar({f"cifar-10-batches-py/{x}": batch for x in ("data_batch_1", "test_batch")})


def _housing(random, name):
    features = random.random((100, 13))
    return _lines(" ".join(map(str, [*row, 10 + row.sum()])) for row in features)


def _ptb(random, name):
    text = _lines(" ".join(f"w{(start + n) % 250}" for n in range(20)) for start in range(750))
    parts = {"train": text, "valid": text[:2000], "test": text[:2000]}
    return _tar({f"./simple-examples/data/ptb.{part}.txt": x for part, x in parts.items()})


def _imdb(random, name):
    words = {"pos": ["good", "great", "the", "movie"], "neg": ["bad", "dull", "the", "movie"]}
    return _tar(
        {
            f"aclImdb/{part}/{verdict}/{n}.txt": " ".join(
                random.choice(words[verdict], 3 + n % 5)
            ).encode()
            for part, count in (("train", 700), ("test", 20))
            for n in range(count)
            for verdict in words
        }
    )


def _movielens(random, name):
    def title(n):
        return " ".join(f"t{6 * n + k}" for k in range(6))

    pairs = random.integers(1, [30, 800], (6400, 2))
    tables = {
        "movies": (f"{n}::{title(n)} (1999)::g{n % 12}|g{n % 5 + 12}" for n in range(1, 800)),
        "users": (f"{n}::{'MF'[n % 2]}::25::{n % 21}::00000" for n in range(1, 30)),
        "ratings": (f"{user}::{film}::{1 + (user + film) % 5}::0" for user, film in pairs),
    }
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for table, rows in tables.items():
            archive.writestr(f"ml-1m/{table}.dat", _lines(rows))
    return stream.getvalue()


def _conll(random, name):
    if name.endswith("emb"):
        return bytes(16) + random.random((4, 32), "float32").tobytes()
    lists = {"word": "<unk> dogs chase cats", "verb": "chase", "target": "B-A0 B-V B-A1 O"}
    for kind, words in lists.items():
        if name.endswith(f"{kind}Dict.txt"):
            return _lines(words.split())
    columns = {
        "words": ["dogs", "chase", "cats", ""],
        "props": ["- (A0*)", "chase (V*)", "- (A1*)", ""],
    }
    folder = "conll05st-release/test.wsj"
    return _tar(
        {f"{folder}/{x}/test.wsj.{x}.gz": gzip.compress(_lines(y * 20)) for x, y in columns.items()}
    )


def _wmt16(random, name):
    sentences = [(np.arange(2 + n % 3) + n) % 40 for n in range(64)]
    rows = ["\t".join(" ".join(f"{side}{n}" for n in x) for side in "ed") for x in sentences]
    parts = {"train": rows, "test": rows[:3], "val": rows[:3]}
    return _tar({f"wmt16/{part}": _lines(x) for part, x in parts.items()})


_MAKERS = {
    **{"ubyte": _mnist, "cifar-10-": _cifar, "housing": _housing, "imikolov": _ptb},
    **{"imdb": _imdb, "movielens": _movielens, "conll05": _conll, "wmt16": _wmt16},
}


def stand_in(folder):
    """Return a function to take the place of `download.fetched`. It makes its files in `folder`."""

    def fetched(url, *_):
        name = urllib.parse.unquote(urllib.parse.urlsplit(url).path)
        path = Path(folder, name.replace("/", "_"))
        if not path.exists():
            (make,) = (function for word, function in _MAKERS.items() if word in name)
            path.write_bytes(make(np.random.default_rng(0), name))
        return path

    return fetched
