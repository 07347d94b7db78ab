"""The data sets of `text`, on small files in the published formats."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest

from piragua import text


def archive(folder, files):
    with tarfile.open(folder / "data.tgz", "w:gz") as tar:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return str(folder / "data.tgz")


def samples(dataset):
    return [[field.tolist() for field in dataset[n]] for n in range(len(dataset))]


def test_housing_is_centred_and_split(tmp_path):
    table = np.arange(5)[:, None] * np.arange(1, 15)
    np.savetxt(tmp_path / "housing", table)
    train, test = (text.UCIHousing(str(tmp_path / "housing"), x) for x in ("train", "test"))
    assert len(train) == 4 and train[0][0].dtype == np.float32
    assert samples(test) == [[[0.5] * 13, [56.0]]]


def test_reviews_lose_punctuation_and_rare_words(tmp_path):
    reviews = {
        "aclImdb/train/neg/0.txt": "Bad, bad film!",
        "aclImdb/train/pos/0.txt": "A good film.",
        "aclImdb/test/pos/0.txt": "Good FILM",
        "aclImdb/train/unsup/0.txt": "a a a",
    }
    dataset = text.Imdb(archive(tmp_path, reviews), cutoff=1)
    assert dataset.word_idx == {b"film": 0, b"bad": 1, b"good": 2, "<unk>": 3}
    assert samples(dataset) == [[[3, 2, 0], [0]], [[1, 1, 0], [1]]]


def test_the_treebank_gives_windows_or_sentences(tmp_path):
    parts = {"train": "a a a b\n", "valid": "a\n", "test": "a c\na a a\n"}
    files = {f"./simple-examples/data/ptb.{name}.txt": lines for name, lines in parts.items()}
    path = archive(tmp_path, files)
    windows = text.Imikolov(path, "NGRAM", 4, "test", 1)
    assert windows.word_idx == {b"a": 0, "<e>": 1, "<s>": 2, "<unk>": 3}
    assert samples(windows) == [[2, 0, 3, 1], [2, 0, 0, 0], [0, 0, 0, 1]]
    assert samples(text.Imikolov(path, "SEQ", 3, "test", 1)) == [[[2, 0, 3], [0, 3, 1]]]


def test_ratings_are_split_by_a_seed_of_their_own(tmp_path):
    with zipfile.ZipFile(tmp_path / "ml.zip", "w") as file:
        file.writestr(
            "ml-1m/movies.dat", "7::Caf\xe9 Noir (1995)::Drama|Comedy\n".encode("latin-1")
        )
        file.writestr("ml-1m/users.dat", "3::F::25::10::48067\n")
        file.writestr("ml-1m/ratings.dat", "".join(f"3::7::{n}::0\n" for n in range(1, 6)))
    before = np.random.get_state()[1].copy()
    train, test = (text.Movielens(str(tmp_path / "ml.zip"), x, 0.5) for x in ("train", "test"))
    assert [sample[-1] for sample in samples(train)] == [[-3.0], [-1.0], [1.0], [3.0]]
    assert samples(test) == [[[3], [1], [2], [10], [7], [1, 0], [0, 1], [5.0]]]
    assert (np.random.get_state()[1] == before).all()


def test_wmt14_cuts_its_vocabularies_and_drops_long_sentences(tmp_path):
    marks = "<s>\n<e>\n<unk>\n"
    files = {
        "wmt14/src.dict": marks + "le\nchat\n",
        "wmt14/trg.dict": marks + "cat\nthe\n",
        "wmt14/train/train": f"le chat\tthe cat\nno tab\n{'le ' * 79}\tcat\n",
    }
    dataset = text.WMT14(archive(tmp_path, files), dict_size=4)
    assert samples(dataset) == [[[0, 3, 2, 1], [0, 2, 3], [2, 3, 1]]]
    assert dataset.get_dict(reverse=True)[1][3] == "cat"


def test_wmt16_has_a_vocabulary_for_each_language(tmp_path):
    files = {"wmt16/train": "a dog\tein hund\ndog\thund\n", "wmt16/val": "a dog\tein hund\n"}
    dataset = text.WMT16(archive(tmp_path, files), "val", 4, 5, "de")
    assert samples(dataset) == [[[0, 2, 3, 1], [0, 4, 3], [4, 3, 1]]]
    assert dataset.get_dict("en", reverse=True)[3] == "dog"


def test_each_verb_has_its_context_and_its_tags(tmp_path):
    start = "conll05st-release/test.wsj"
    files = {
        f"{start}/words/test.wsj.words.gz": gzip.compress(b"the\nold\ndog\nran\n.\n\n"),
        f"{start}/props/test.wsj.props.gz": gzip.compress(b"- (A0*\n- *\n- *)\nrun (V*)\n- *\n\n"),
    }
    lists = {"words": "?\ndog\nran\neos\n", "verbs": "go\nrun\n", "tags": "B-V\nB-A0\nI-A0\nO\n"}
    for name, lines in lists.items():
        (tmp_path / name).write_text(lines)
    paths = [str(tmp_path / name) for name in lists]
    dataset = text.Conll05st(archive(tmp_path, files), *paths, "embedding")
    ((words, *context, verb, marks, tags),) = samples(dataset)
    assert (words, [ids[0] for ids in context]) == ([0, 0, 1, 2, 0], [0, 1, 2, 0, 3])
    assert (verb, marks) == ([1] * 5, [0, 1, 1, 1, 1])
    assert tags == [0, 1, 1, 2, 4]


def test_a_wrong_file_is_named(tmp_path):
    path = archive(tmp_path, {"other": "text"})
    for make in (text.Imdb, text.Movielens, text.UCIHousing, lambda x: text.WMT14(x, dict_size=9)):
        with pytest.raises(ValueError, match=r"cannot load .*data\.tgz"):
            make(path)
    with pytest.raises(AssertionError, match="data_file must be given"):
        text.Imdb(download=False)
