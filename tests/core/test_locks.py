"""A child that is forked while another thread is at work goes on without that thread."""

import os
import signal
import sys
import threading
import time

import pytest

import piragua as paddle
from piragua import inference
from piragua._src.codegen import machine
from piragua._src.core import locks
from piragua._src.inference.engine import Engine
from piragua._src.jit.cache import TraceCache
from piragua.static import InputSpec

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def succeeds_in_a_child(check):
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # a deadlock would never end
            os._exit(0 if check() else 1)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def doubled_by_to_static(folder):
    return paddle.jit.to_static(lambda x: x * 2)


def doubled_by_a_predictor(folder):
    paddle.jit.save(doubled_by_to_static(folder), str(folder / "m"), [InputSpec([1])])
    predictor = inference.create_predictor(inference.Config(folder / "m"))
    return lambda x: predictor.clone().run([x])[0]


@pytest.mark.parametrize(
    ("make", "owner", "method"),
    [(doubled_by_to_static, TraceCache, "_traced"), (doubled_by_a_predictor, Engine, "_made")],
)
def test_a_child_compiles_what_another_thread_had_begun(make, owner, method, tmp_path, monkeypatch):
    double = make(tmp_path)
    has_begun, may_go_on = threading.Event(), threading.Event()

    def wait_and_go_on(*args):
        monkeypatch.undo()
        has_begun.set()
        may_go_on.wait()
        return getattr(owner, method)(*args)

    monkeypatch.setattr(owner, method, wait_and_go_on)
    thread = threading.Thread(target=double, args=[paddle.ones([2])])
    thread.start()
    try:
        assert has_begun.wait(60)
        assert succeeds_in_a_child(lambda: double(paddle.ones([2])).tolist() == [2, 2])
    finally:
        may_go_on.set()
        thread.join()


def test_a_fork_waits_for_a_thread_that_imports_the_compiler(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time; time.sleep(0.1); is_whole = True")
    monkeypatch.syspath_prepend(tmp_path)
    thread = threading.Thread(target=machine.imported, args=["slow_module"])
    thread.start()
    while thread.is_alive() and "slow_module" not in sys.modules:
        time.sleep(0.001)
    assert succeeds_in_a_child(lambda: sys.modules["slow_module"].is_whole)
    thread.join()
    del sys.modules["slow_module"]


def test_the_thread_that_forks_keeps_its_locks():
    lock = locks.new_lock()
    with lock:
        assert succeeds_in_a_child(lambda: lock.release() is None)
