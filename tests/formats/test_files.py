"""Finding a model's files, refusing bad ones, and replacing them safely."""

import concurrent.futures
import contextlib
import gzip
import json
import os
import random
import resource
import struct
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from piragua._src.cli import commands
from piragua._src.formats import load_program, save_program, serialize_program
from tests.formats.legacy import WEIGHT, Legacy, dense, dense_result, doubling, run

X = np.float32([[1, 2, 3]])


def check_loads(*sources, weight=WEIGHT):
    assert_allclose(run(load_program(*sources), X)[0], dense_result(X, weight))


def test_a_model_is_found_by_file_prefix_or_folder(tmp_path):
    program, weights = dense().save(tmp_path / "模型")
    for source in (program, program.with_suffix(""), str(program.parent)):
        check_loads(source)
    check_loads(program.rename(tmp_path / "a.json"), weights.rename(tmp_path / "b"))


@pytest.mark.parametrize(
    ("names", "given"),
    [
        (("model", "params"), ("",)),
        (("__model__", "__variables__"), ("",)),
        (("A.PDMODEL", "A.PDIPARAMS"), ("A",)),
        (("a.pdmodel", "b.pdiparams"), ("a", "b")),
    ],
)
def test_the_names_that_models_are_published_under(names, given, tmp_path):
    for name, content in zip(names, dense().content(), strict=True):
        (tmp_path / name).write_bytes(content)
    check_loads(*[tmp_path / name for name in given])


def test_a_folder_of_paddle_1_has_a_file_for_each_weight(tmp_path):
    model = dense()
    (tmp_path / "__model__").write_bytes(model.content()[0])
    for name, tensor in dict(model.weights).items():
        model.weights = {name: tensor}
        (tmp_path / name).write_bytes(model.content()[1])
    check_loads(tmp_path)


def test_a_weight_cannot_name_a_file_outside_the_folder(tmp_path):
    model = dense()
    model.weight("../secret", WEIGHT)
    with pytest.raises(ValueError, match="outside"):
        load_program(model.content()[0], tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_that_an_editor_saved_loads(encoding, tmp_path):
    save_program(load_program(*dense().content()), tmp_path / "m")
    text = json.dumps(json.loads((tmp_path / "m.json").read_text()), indent=2)
    (tmp_path / "m.json").write_text(text, encoding, newline="\r\n")
    check_loads(tmp_path / "m.pdmodel")


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (gzip.compress, "archive"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(which, damage, cause, tmp_path):
    paths = dense().save(tmp_path)
    paths[which].write_bytes(damage(paths[which].read_bytes()))
    with pytest.raises(ValueError, match=f"{paths[which].name}: .*{cause}"):
        load_program(*paths)


def test_other_weights_are_refused():
    program, weights = dense().content()
    with pytest.raises(ValueError, match=r"another model's weights: w_2 is float32 \[2, 3\]"):
        load_program(program, dense(weight=WEIGHT.T).content()[1])
    with pytest.raises(ValueError, match="more tensors"):
        load_program(program, weights * 2)
    with pytest.raises(ValueError, match="holds weights, not a program"):
        load_program(weights, program)


def test_a_huge_size_in_a_record_allocates_nothing():
    described = b"\x08\x05\x10" + b"\xff" * 6 + b"\x01"
    record = struct.pack("<IQIi", 0, 0, 0, len(described)) + described
    with pytest.raises(ValueError, match="cut short"):
        load_program(dense().content()[0], record)


def test_nesting_is_limited_and_a_block_cannot_contain_itself():
    model = Legacy()
    model.feed("c", [1], "bool")
    model.fetch("c")
    for _ in range(32):
        model.open_block("conditional_block", Cond="c", is_scalar_condition=True)
    assert model.run(np.array([True]))[0].tolist() == [True]
    model.op("while", {}, Condition="c", sub_block=32)
    with pytest.raises(ValueError, match="used twice"):
        model.run()
    del model.block.ops[:]
    model.open_block("while", Condition="c")
    with pytest.raises(ValueError, match="more than 32 deep"):
        model.run()


REFUSALS = (ValueError, TypeError, IndexError, NotImplementedError)


@contextlib.contextmanager
def memory_capped(spare=256 << 20):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def check_loads_or_is_refused(program, weights):
    start = time.thread_time()
    try:
        with memory_capped():
            load_program(program, weights)
    except REFUSALS as error:
        assert "cannot load" in str(error) or "in the op from" in str(error)
        assert "MemoryError" not in str(error)
        assert len(str(error)) < 1000
    assert time.thread_time() - start < 5


@pytest.mark.parametrize(("model", "which"), [(dense, 0), (dense, 1), (doubling, 0)])
def test_damaged_bytes_give_a_program_or_our_error(model, which):
    generator, content = random.Random(0), model().content()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 100))):
        damaged = bytearray(content[which])
        for _ in range(generator.randint(1, 2)):
            damaged[generator.randrange(len(damaged))] = generator.choice(
                [0, 1, 2, 7, 99, 127, 255]
            )
        check_loads_or_is_refused(*[bytes(damaged) if n == which else content[n] for n in (0, 1)])


WRONG_VALUES = [None, -1, 0, 3, 2**31 - 1, 2**70, 1.5, "x", "y" * 5000, [], {}, [0]]


def places_in(node):
    for key in (
        range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    ):
        yield node, key
        yield from places_in(node[key])


@pytest.mark.parametrize("model", [dense, doubling])
def test_damaged_json_gives_a_program_or_our_error(model):
    generator, content = random.Random(0), model().content()
    document = json.loads(serialize_program(load_program(*content))[0])
    places = list(places_in(document))
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 100))):
        node, key = generator.choice(places)
        old, node[key] = node[key], generator.choice(WRONG_VALUES)
        check_loads_or_is_refused(json.dumps(document).encode(), content[1])
        node[key] = old


def test_weights_are_read_without_a_second_copy(tmp_path):
    weight = np.ones((1 << 20, 2), "float32")
    paths = dense((-1, 1 << 20), weight).save(tmp_path)
    tracemalloc.start()
    try:
        load_program(*paths)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * weight.nbytes
    finally:
        tracemalloc.stop()


def test_loading_time_is_linear():
    def seconds(count):
        model = Legacy()
        model.feed("x", [-1, 3])
        for _ in range(count):
            model.op("elementwise_add", "x", X="x", Y="x")
        content, start = model.fetch("x").content(), time.process_time()
        load_program(*content)
        return time.process_time() - start

    assert seconds(4000) < 30 * seconds(400) + 0.5


class Killed(BaseException):
    pass


def two_models():
    """Two models whose weights have the same shapes, so that only results tell a mix of them."""
    new = dense(weight=-WEIGHT)
    new.block.ops[-2].type = "abs"
    return load_program(*dense().content()), load_program(*new.content())


def save_until(stop, program, prefix, monkeypatch):
    real, calls = Path.replace, iter(range(100))

    def replace(source, target):
        if next(calls) == stop:
            raise Killed
        return real(source, target)

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(Path, "replace", replace)
        save_program(program, prefix)


@pytest.mark.parametrize("second", range(6))
@pytest.mark.parametrize("first", range(5))
def test_interrupted_saves_leave_one_whole_model(first, second, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # for speed
    old, new = two_models()
    save_program(old, tmp_path / "m")
    for stop, program in ((first, new), (second, old)):
        save_until(stop, program, tmp_path / "m", monkeypatch)
        found = run(load_program(tmp_path / "m"), X)[0].tolist()
        assert found in [run(each, X)[0].tolist() for each in (old, new)]
    save_program(new, tmp_path / "m")
    assert sorted(os.listdir(tmp_path)) == ["m.json", "m.pdiparams"]


def test_a_full_disk_leaves_the_earlier_files(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(28, "No space left on device")

    old, new = two_models()
    save_program(old, tmp_path / "m")
    monkeypatch.setattr("os.fsync", refuse)
    with pytest.raises(OSError, match="No space"):
        save_program(new, tmp_path / "m")
    check_loads(tmp_path / "m")
    assert len(os.listdir(tmp_path)) == 2


def test_convert_rewrites_a_model_but_not_over_itself(tmp_path):
    program, _ = dense().save(tmp_path / "old")
    done = CliRunner().invoke(commands, ["convert", str(program), str(tmp_path / "new/m")])
    assert done.exit_code == 0
    check_loads(tmp_path / "new/m.json")
    done = CliRunner().invoke(commands, ["convert", str(program), str(program.with_suffix(""))])
    assert (done.exit_code, "would replace" in done.output) == (1, True)


def test_foreign_weights_of_the_same_shapes_are_refused(tmp_path):
    for name, program in zip("ab", two_models(), strict=True):
        save_program(program, tmp_path / name)
    with pytest.raises(ValueError, match=r"b\.pdiparams: .*another model's.*weights_crc32"):
        load_program(tmp_path / "a.json", tmp_path / "b.pdiparams")
    document = json.loads((tmp_path / "a.json").read_text())
    del document["base_code"]["weights_crc32"]
    check_loads(json.dumps(document).encode(), tmp_path / "b.pdiparams", weight=-WEIGHT)


def test_saves_and_loads_at_one_path_take_turns(tmp_path, monkeypatch):
    real = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (time.sleep(0.001), real(*paths))[1])
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # for speed
    programs = two_models()
    answers = [run(each, X)[0].tolist() for each in programs]

    def work(program):
        for _ in range(15):
            save_program(program, tmp_path / "m")
            assert run(load_program(tmp_path / "m"), X)[0].tolist() in answers

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(work, programs))
    assert sorted(os.listdir(tmp_path)) == ["m.json", "m.pdiparams"]


def test_replacing_the_weights_of_an_older_program_sets_it_aside(tmp_path):
    program, _ = dense().save(tmp_path)
    with pytest.warns(UserWarning, match=f"{program.name} no longer has its weights"):
        save_program(two_models()[1], program.with_suffix(""))
    assert program.with_suffix(".pdmodel.old").exists()
    assert run(load_program(program), X)[0].tolist() == run(two_models()[1], X)[0].tolist()
