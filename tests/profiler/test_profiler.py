"""The profiler's schedule, traces and tables."""

import json
import threading

import pytest

import piragua
from piragua import profiler
from piragua._src.dispatch.state import state


def test_the_schedule_cycles():
    state_of = profiler.make_scheduler(closed=1, ready=1, record=2, repeat=2, skip_first=1)
    assert [state_of(step).value for step in range(11)] == [0, 0, 1, 2, 3, 0, 1, 2, 3, 0, 0]


def test_the_chosen_steps_are_written_as_a_chrome_trace(tmp_path, capsys):
    x = piragua.ones([2, 3])
    export = profiler.export_chrome_tracing(tmp_path / "logs")
    with profiler.Profiler(scheduler=(1, 3), on_trace_ready=export, record_shapes=True) as run:
        for _ in range(5):
            with profiler.RecordEvent("[/mine]"):
                x.exp()
            run.step(4)
    (path,) = (tmp_path / "logs").iterdir()
    events = json.loads(path.read_text())["traceEvents"]
    names = ["exp", "[/mine]", "ProfileStep#1", "exp", "[/mine]", "ProfileStep#2"]
    assert [event["name"] for event in events] == names
    assert events[0]["args"] == {"input_shapes": [[2, 3]]}
    assert events[1]["ts"] <= events[0]["ts"] and 0 < events[0]["dur"] <= events[1]["dur"]
    assert not state.modes
    assert run.step_info("images").endswith("images/s")
    run.summary(views=profiler.SummaryView.UDFView)
    table = capsys.readouterr().out
    assert "[/mine]" in table and "exp" not in table


def test_an_error_ends_the_recording():
    ready = []
    with profiler.Profiler(on_trace_ready=ready.append), pytest.raises(RuntimeError, match="other"):
        profiler.Profiler().start()
    assert len(ready) == 1 and not state.modes


def test_what_cannot_be_measured_is_refused():
    with pytest.raises(NotImplementedError, match="profile_memory"):
        profiler.Profiler(profile_memory=True)


def test_events_time_the_cpu_and_streams_nest():
    device = piragua.device
    start, mine, before = device.Event(enable_timing=True), device.Stream(), device.current_stream()
    start.record()
    with device.stream_guard(mine):
        assert device.current_stream() is mine
        assert 0 < start.elapsed_time(mine.record_event()) < 60_000
    assert device.current_stream() is before
    with pytest.raises(ValueError, match="needs a GPU"):
        device.max_memory_allocated()


def test_compiled_calls_and_optimizer_steps_are_shown(tmp_path):
    layer, x = piragua.nn.Linear(256, 256), piragua.ones([256, 256])
    optimizer = piragua.optimizer.SGD(0.1, layer.parameters())
    export = profiler.export_chrome_tracing(tmp_path)
    with profiler.Profiler(on_trace_ready=export, record_shapes=True):
        layer(x).tanh().sum().backward()
        optimizer.step()
    (path,) = tmp_path.iterdir()
    events = {event["name"]: event for event in json.loads(path.read_text())["traceEvents"]}
    assert {"linear", "linear_grad", "tanh", "tanh_grad"} < set(events)
    assert events["linear"]["args"] == {"input_shapes": [[256, 256], [256, 256], [256]]}
    assert events["SGD"]["cat"] == "Optimization"


def test_cached_calls_fused_calls_and_steps_of_any_thread_are_seen(tmp_path):
    layer, x = piragua.nn.Linear(128, 128), piragua.ones([2, 128])
    optimizer = piragua.optimizer.SGD(parameters=layer.parameters())

    def step():
        layer(x).tanh().sum().backward()
        optimizer.step()

    for _ in range(3):
        step()
    with profiler.Profiler(on_trace_ready=profiler.export_chrome_tracing(tmp_path)):
        thread = threading.Thread(target=step)
        thread.start()
        thread.join()
    (path,) = tmp_path.iterdir()
    names = {event["name"] for event in json.loads(path.read_text())["traceEvents"]}
    assert {"linear", "linear_grad", "tanh", "sum", "SGD"} <= names
