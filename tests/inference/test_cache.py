"""Predictors whose executables come from the disk cache."""

import errno
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import piragua as p
from piragua import inference
from piragua._src import compiler
from piragua._src.cli import cache as command
from piragua._src.codegen import machine, target
from piragua._src.compiler import lowering
from piragua._src.dispatch import OPS, cache
from piragua._src.formats import loading
from piragua._src.runtime import serialiser
from piragua.static import InputSpec
from tests.formats.legacy import dense, dense_result

X = np.arange(12, dtype="float32").reshape(4, 3) / 10


def interpreted_cumsum(x, axis):
    return p.cumsum(x.astype("complex64"), axis).real()


class Net(p.nn.Layer):
    """Two segments, with a loop, a constant and an unknown size between them."""

    def __init__(self):
        super().__init__()
        self.first, self.second = p.nn.Linear(3, 80), p.nn.Linear(80, 80)

    def forward(self, x, y):
        hidden = interpreted_cumsum(self.first(x * y), 1)
        while hidden.abs().sum() > 50:
            hidden = interpreted_cumsum(hidden, 1) * 0.01
        hidden = interpreted_cumsum(p.concat([hidden, self.second.weight]), 0)[: x.shape[0] + 1]
        return self.second(hidden.T.T), p.nonzero(x > 0.5)


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("PIRAGUA_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").rglob("*.model"))


@pytest.fixture
def warm(monkeypatch):
    """After a call of it, parsing, compiling or lowering fails the test."""

    def forbid():
        for module, name in (loading, "read_program"), (compiler, "compile"), (lowering, "lower"):
            monkeypatch.setattr(module, name, lambda *_, name=name: pytest.fail(f"it ran {name}"))

    return forbid


@pytest.fixture
def linear(tmp_path):
    def save(seed):
        p.seed(seed)
        layer = p.nn.Linear(3, 2000)
        p.jit.save(layer, str(tmp_path / "m"), [InputSpec([4, 3])])
        return lambda x: x @ layer.weight.numpy() + layer.bias.numpy()

    return save


def create(*files):
    return inference.create_predictor(inference.Config(*files))


def predict(predictor, *arrays):
    return predictor.run([*map(p.to_tensor, arrays)])[0].numpy()


def rewrite_in_place(path, content):
    before = path.stat()
    assert len(content) == before.st_size and content != path.read_bytes()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_warm_predictor_serves_all_inputs_without_its_files(tmp_path, warm, monkeypatch):
    net = Net()
    p.jit.save(net, str(tmp_path / "m"), [InputSpec([None, 3]), InputSpec([None, 3])])
    predict(create(tmp_path / "m"), X, X)
    warm()
    predictor = create(tmp_path / "m")
    for file in tmp_path.glob("m.*"):
        file.unlink()
    assert len(predictor._engine._versions.values()[0].segments) > 2
    cases = [(X, X), (X, X[:1]), (X[:0], X[:0])]
    for x, y in cases:
        expected = net(p.to_tensor(x), p.to_tensor(y))[0].numpy()
        assert_allclose(predict(predictor, x, y), expected, atol=1e-4)
        monkeypatch.undo()  # the other inputs need a plan of their own, or the interpreter
        monkeypatch.setenv("PIRAGUA_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(ValueError, match="broadcast"):
        predict(predictor, X, X[:2])


def test_later_plans_and_undeclared_shapes_are_stored_too(tmp_path, warm):
    p.jit.save(p.jit.to_static(lambda x, y: x + y, [InputSpec([None, 3])] * 2), str(tmp_path / "m"))
    for _ in range(2):
        predictor = create(tmp_path / "m")
        assert_allclose(predict(predictor, X, X[:1]), X + X[:1])
        assert_allclose(predict(predictor, X.T, X.T), X.T * 2)
        warm()


@pytest.mark.parametrize("source", ["buffers", "files"])
def test_a_legacy_model_starts_warm(source, tmp_path, warm):
    files = dense().save(tmp_path / "model")
    for _ in range(2):
        config = inference.Config(*files)
        if source == "buffers":
            program, weights = (open(file, "rb").read() for file in files)  # noqa: SIM115
            config.set_model_buffer(program, len(program), weights, len(weights))
        assert_allclose(predict(inference.create_predictor(config), X), dense_result(X), 1e-5)
        warm()


def test_weights_of_the_same_size_and_time_are_another_model(tmp_path):
    files = dense().save(tmp_path / "model")
    create(*files)
    earlier = create(*files)
    weights = Path(files[1])
    rewrite_in_place(weights, weights.read_bytes()[:-4] + np.float32(77).tobytes())
    config = inference.Config(*files)
    config.switch_ir_optim(False)
    expected = predict(inference.create_predictor(config), X)
    assert not np.allclose(expected, dense_result(X))
    assert_allclose(predict(create(*files), X), expected, 1e-5)
    assert_allclose(predict(earlier, X), dense_result(X), 1e-5)
    with pytest.raises(ValueError, match="has changed"):
        predict(earlier, X[None])


@pytest.fixture
def folded(tmp_path):
    """A saved network whose weights are folded away, so that another shape reads them again."""
    net = p.nn.Sequential(p.nn.Linear(3, 2000), p.nn.BatchNorm1D(2000))
    net.eval()
    p.jit.save(net, str(tmp_path / "m"), [InputSpec([4, 3])])
    return net


def test_weights_that_are_written_again_unchanged_still_serve(tmp_path, folded):
    predictors = [create(tmp_path / "m") for _ in ("cold", "warm")]
    os.utime(tmp_path / "m.pdiparams", (5, 5))
    for rows, predictor in zip((X[:3], X[:2]), predictors, strict=True):
        assert_allclose(predict(predictor, rows), folded(p.to_tensor(rows)), atol=1e-5)
        shutil.rmtree(tmp_path / "cache")


def test_an_edit_that_keeps_the_size_and_time_never_reaches_a_predictor(tmp_path, folded):
    predictor = create(tmp_path / "m")
    weights = tmp_path / "m.pdiparams"
    one, two = np.float32(1).tobytes(), np.float32(2).tobytes()
    rewrite_in_place(weights, weights.read_bytes().replace(one, two))
    with pytest.raises(ValueError, match="has changed"):
        predict(predictor, X[:3])


def test_an_undeclared_shape_is_served_from_the_weights_that_were_loaded(tmp_path, linear):
    first = linear(0)
    create(tmp_path / "m")
    predictor = create(tmp_path / "m")
    second = linear(1)
    assert_allclose(predict(predictor, X[:3]), first(X[:3]), atol=1e-5)
    assert_allclose(predict(create(tmp_path / "m"), X[:3]), second(X[:3]), atol=1e-5)


@pytest.mark.parametrize("damage", ["empty", "short", "long", "weight", "tables", "trailer"])
def test_a_damaged_entry_is_compiled_again(damage, tmp_path, linear, entries, warm):
    expected = linear(0)(X)
    create(tmp_path / "m")
    (entry,) = entries()
    data = bytearray(entry.read_bytes())
    if position := {"weight": 9000, "tables": -200, "trailer": -16}.get(damage):
        data[position] ^= 0x40
    entry.write_bytes({"empty": b"", "short": data[:-5000], "long": data + b"\0"}.get(damage, data))
    for _ in range(2):
        assert_allclose(predict(create(tmp_path / "m"), X), expected, atol=1e-5)
        warm()


def test_each_setting_has_its_own_entry(tmp_path, linear, entries):
    linear(0)
    for threads in (1, 2, 1):
        config = inference.Config(tmp_path / "m")
        config.set_cpu_math_library_num_threads(threads)
        inference.create_predictor(config)
    assert len(entries()) == 2


def test_an_entry_does_not_bypass_a_users_kernel(tmp_path, monkeypatch):
    p.jit.save(p.jit.to_static(lambda x: p.tanh(x) + 1, [InputSpec([4, 3])]), str(tmp_path / "m"))
    create(tmp_path / "m")
    with monkeypatch.context() as patched:
        patched.setattr(OPS["pd_op.tanh"], "kernels", [*OPS["pd_op.tanh"].kernels])
        p.extend.register_kernel("pd_op.tanh", backend="cpu", dtype="float32")(np.negative)
        assert_allclose(predict(create(tmp_path / "m"), X), 1 - X, atol=1e-6)
    cache.clear()
    assert_allclose(predict(create(tmp_path / "m"), X), np.tanh(X) + 1, 1e-5)


def test_the_oldest_entries_make_room(tmp_path, entries, monkeypatch):
    monkeypatch.setenv("PIRAGUA_CACHE_MB", "1")
    for width in (300, 300, 300, 300, 600):
        p.jit.save(p.nn.Linear(width, width), str(tmp_path / "m"), [InputSpec([1, width])])
        create(tmp_path / "m")
    assert len(entries()) == 2


def test_a_limit_that_is_no_number_is_refused(tmp_path, linear, monkeypatch):
    linear(0)
    monkeypatch.setenv("PIRAGUA_CACHE_MB", "2 GB")
    with pytest.raises(ValueError, match="PIRAGUA_CACHE_MB must be a whole number"):
        create(tmp_path / "m")


def test_a_full_disk_only_means_no_entry(tmp_path, linear, entries, monkeypatch):
    def fail(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = linear(0)(X)
    monkeypatch.setattr(serialiser._Writer, "write", fail)
    assert_allclose(predict(create(tmp_path / "m"), X), expected, atol=1e-5)
    assert not entries()


def test_threads_write_one_entry_at_once(tmp_path, linear, entries, warm):
    expected = linear(0)(X)
    with ThreadPoolExecutor(4) as threads:
        predictors = list(threads.map(create, [tmp_path / "m"] * 4))
    warm()
    for predictor in (*predictors, create(tmp_path / "m")):
        assert_allclose(predict(predictor, X), expected, atol=1e-5)
    assert len(entries()) == 1


@pytest.mark.skipif(os.name != "posix", reason="it needs file modes")
def test_a_folder_that_others_can_write_to_is_not_used(tmp_path, linear, entries, warm):
    linear(0)
    create(tmp_path / "m")
    entries()[0].parent.chmod(0o777)
    warm()
    with pytest.raises(pytest.fail.Exception, match="it ran read_program"):
        create(tmp_path / "m")


@pytest.mark.parametrize("starts", [1, 2])
def test_a_dropped_predictor_frees_its_weights_and_code_at_once(starts, tmp_path):
    net = p.nn.Sequential(p.nn.Conv2D(3, 1237, 2, 2), p.nn.Softsign(), p.nn.Conv2D(1237, 5, 1))
    p.jit.save(net, str(tmp_path / "m"), [InputSpec([1, 3, None, None])])
    gc.collect()
    gc.disable()
    try:
        for _ in range(starts):
            predictor = create(tmp_path / "m")
            for batch in (1, 2):
                predict(predictor, np.ones([batch, 3, 4, 4], "float32"))
            store, segment = predictor._engine._store, predictor._segments()[0]
            code = weakref.ref(next(iter(segment.plans.values()))._functions[0])
            assert store.nbytes > 17 * 1237 * 4 and code() in machine._linked.values()
            del predictor, segment
            assert store.nbytes == 0 and code() is None
    finally:
        gc.enable()


def test_a_warm_process_imports_no_compiler_and_no_reader(tmp_path):
    script = (
        "import sys, numpy, piragua; from piragua.inference import *\n"
        "predictor = create_predictor(Config(*sys.argv[1:]))\n"
        "predictor.run([piragua.ones([4, 3]) + piragua.finfo('float32').eps])\n"
        "predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, *dense().save(tmp_path / "model")]
    cold, warm = (set(subprocess.check_output(command, text=True).split()) for _ in range(2))
    unneeded = {"compiler", "formats.table", "kernels.cpu", "codegen.llvm"}
    llvm = (
        ["llvmlite.binding"] if sys.platform == "linux" and os.uname().machine == "x86_64" else []
    )
    unneeded = {"google.protobuf", *llvm, *(f"piragua._src.{name}" for name in unneeded)}
    assert unneeded <= cold and unneeded.isdisjoint(warm)
    assert "ml_dtypes" not in cold | warm  # whose import can take half a second


@pytest.mark.parametrize("is_optimised", [True, False])
def test_mixed_precision_reaches_neither_a_model_nor_its_entry(
    linear, tmp_path, amp_on_cpu, is_optimised
):
    expected, config = linear(1), inference.Config(str(tmp_path / "m"))
    config.switch_ir_optim(is_optimised)
    with p.amp.auto_cast(dtype="bfloat16"):
        predictor, layer = inference.create_predictor(config), p.jit.load(str(tmp_path / "m"))
        found = [predict(predictor, X), predict(predictor, X[:2])]
    found += [predict(create(str(tmp_path / "m")), X), layer(p.to_tensor(X)).numpy()]
    for result in found:
        assert_allclose(result, expected(X[: len(result)]), atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_predictors_that_compile_at_once_end_up_mapping_one_file(tmp_path, entries, monkeypatch):
    layer, x = p.nn.Linear(600, 600), np.ones([1, 600], "float32")
    p.jit.save(layer, str(tmp_path / "m"), [InputSpec([1, 600])])
    compile, predictors = compiler.compile, []

    def compile_while_another_finishes(*args):
        monkeypatch.setattr(compiler, "compile", compile)
        predictors.append(create(tmp_path / "m"))
        return compile(*args)

    monkeypatch.setattr(compiler, "compile", compile_while_another_finishes)
    predictors.append(create(tmp_path / "m"))
    lines = Path("/proc/self/maps").read_text().splitlines()
    mappings = [line.split() for line in lines if line.endswith(str(entries()[0]))]
    spans = [range(*(int(edge, 16) for edge in words[0].split("-"))) for words in mappings]
    for predictor in predictors:
        for rows in (x, x.repeat(2, 0)):
            assert_allclose(predict(predictor, rows), layer(p.to_tensor(rows)), atol=1e-4)
        places = predictor._engine._store.keys_by_address()
        address, _ = max(places, key=lambda place: place[1])
        assert any(address in span for span in spans)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can be two users")
def test_a_cache_that_root_filled_serves_a_user_who_cannot_write_to_it(warm, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # others cannot reach pytest's own
        os.chmod(folder, 0o755)
        monkeypatch.setenv("PIRAGUA_CACHE_DIR", f"{folder}/cache")
        files = dense().save(Path(folder, "model"))
        predict(create(*files), X)
        report_cache()  # which imports all that it needs
        warm()
        os.seteuid(65534)
        try:
            assert_allclose(predict(create(*files), X), dense_result(X), 1e-5)
            assert report_cache()["Cache read-only"] == "Permission denied"
        finally:
            os.seteuid(0)
        for shelf in ("kernels", "models"):
            os.chown(f"{folder}/cache/{shelf}", 65534, -1)
        assert "another user owns" in report_cache()["Cache unused"]


def report_cache():
    return command.facts(command.status())


@pytest.mark.parametrize(
    ("precision", "is_optimised", "cause"),
    [("bfloat16", True, "no such dot product"), ("int8", False, "not compiled")],
)
def test_a_precision_that_cannot_be_had_is_named_at_each_start(
    precision, is_optimised, cause, tmp_path, linear, monkeypatch
):
    plain = target.plainest()._replace(extras=())
    monkeypatch.setattr(target, "host", lambda: plain)
    expected, config = linear(0)(X), inference.Config(tmp_path / "m")
    config.switch_ir_optim(is_optimised)
    getattr(config, f"enable_mkldnn_{precision}")()
    for _ in ("cold", "warm"):
        with pytest.warns(UserWarning, match=f"float32, not {precision}: .*{cause}"):
            assert_allclose(predict(inference.create_predictor(config), X), expected, atol=1e-5)
