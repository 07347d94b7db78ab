"""`distributed` where there is one process, which needs no MPI."""

import os
import pickletools
import subprocess
import sys
import threading

import numpy as np
import pytest

import piragua
from piragua import distributed
from piragua._src.core import ranks
from piragua.distributed import fleet
from tests.distributed.checks import CHECKS
from tests.formats.legacy import Legacy

SAME_FOR_ONE = ("sharding_saves_memory", "checkpoints_of_any_number_of_ranks_resume")


@pytest.fixture(autouse=True)
def without_mpi_or_fleet(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr("piragua._src.distributed.topology._grids", [])
    yield
    piragua.disable_static()


@pytest.mark.parametrize("name", [name for name in CHECKS if name not in SAME_FOR_ONE])
def test_check(name, tmp_path):
    CHECKS[name](tmp_path / "1")


def test_several_processes_ask_for_the_extra(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    monkeypatch.setattr("piragua._src.core.groups.GROUPS", {})
    with pytest.raises(RuntimeError, match=r"piragua\[distributed\]"):
        distributed.init_parallel_env()


def test_the_innermost_launcher_gives_the_rank(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    assert ranks.launchers_variables() == {}  # a batch script is not a rank
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert ranks.launchers_variables()["PADDLE_TRAINER_ID"] == "1"
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "5")
    assert ranks.launchers_variables()["PADDLE_TRAINER_ID"] == "5"


def test_launch_keeps_a_log_and_the_status(tmp_path):
    (tmp_path / "a.py").write_text("import sys; print(sys.argv[1:]); sys.exit(3)")
    command = [sys.executable, "-m", "piragua.distributed.launch", "a.py", "--log_dir", "x y"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "['--log_dir', 'x y']\n")
    assert (tmp_path / "log/workerlog.0").read_text() == done.stdout


def test_spawn_tells_of_a_rank_that_exits_with_a_failure():
    with pytest.raises(RuntimeError, match=r"it called sys.exit\('no data'\)"):
        distributed.spawn(sys.exit, ("no data",), nprocs=1)


def test_what_is_not_supported_is_refused_by_name():
    strategy = fleet.DistributedStrategy()
    with pytest.raises(AttributeError):
        fleet.get_hybrid_communicate_group()
    with pytest.raises(NotImplementedError, match="gradient_merge"):
        strategy.gradient_merge = True
    for configs, cause in [({"mp_degree": 2}, "factors of 1"), ({"pp_degree": 2}, "pp_degree")]:
        strategy.hybrid_configs = configs
        with pytest.raises(ValueError, match=cause):
            fleet.init(strategy=strategy)
    with pytest.raises(ValueError, match=r"float32\[2\], but the tensor for it is float32\[3\]"):
        distributed.all_gather(piragua.ones([3]), piragua.ones([2]))


def test_a_strategy_is_not_ignored():
    strategy = fleet.DistributedStrategy()
    with pytest.raises(NotImplementedError, match=r"DistributedStrategy\.recompute"):
        strategy.recompute = True
    fleet.init(strategy=strategy)
    optimizer = piragua.optimizer.SGD(parameters=piragua.nn.Linear(1, 1).parameters())
    for configs, cause in [
        ({"sharding_degree": 2}, "sharding_degree"),
        ({"mp_degre": 2}, "mp_degre"),
        ({"mp_configs": {"sync_grad": True}}, "mp_configs.sync_grad"),
    ]:
        strategy = fleet.DistributedStrategy()
        strategy.hybrid_configs = configs
        with pytest.raises((ValueError, NotImplementedError), match=cause):
            fleet.distributed_optimizer(optimizer, strategy)


def test_a_save_in_the_background_returns_before_it_writes(tmp_path, monkeypatch):
    may_write, x = threading.Event(), piragua.ones([2]).astype("float8_e5m2")
    monkeypatch.setattr(os, "fsync", lambda descriptor: may_write.wait(10))
    distributed.save_state_dict({"x": x}, tmp_path, async_save=True)
    assert not (tmp_path / "0.metadata").exists()
    may_write.set()
    assert distributed.load_merged_state_dict(tmp_path)["x"].dtype == x.dtype
    piragua.save({"x": piragua.to_tensor(x.numpy())}, tmp_path / "0_0.distcp")  # as Paddle does
    assert distributed.load_merged_state_dict(tmp_path)["x"].astype("float32").tolist() == [1, 1]


def test_a_last_save_that_fails_in_the_background_fails_the_process(tmp_path):
    (tmp_path / "0_0.distcp").mkdir()
    code = "import piragua as p; p.distributed.save_state_dict({'a': 1}, '.', async_save=True)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1 and b"it is a folder" in done.stderr


def test_legacy_ops_become_collectives():
    model = Legacy()
    model.feed("x0", [2, 2])
    kinds = ["c_allreduce_sum", "c_allreduce_max", "c_reduce_prod", "c_broadcast", "c_identity"]
    kinds += ["alltoall", "barrier", "c_sync_calc_stream", "mp_allreduce_sum"]
    sized = ["c_allgather", "c_reducescatter", "c_scatter", "c_concat", "c_split"]
    for number, kind in enumerate(kinds + sized):
        attrs = {"nranks": 1} if kind in sized else {}
        attrs |= {"rank": 0} if kind in sized[3:] else {}
        model.op(kind, f"x{number + 1}", X=f"x{number}", ring_id=0, **attrs)
    model.op("send_v2", {}, X=f"x{number + 1}", peer=0, use_calc_stream=True)
    model.op("recv_v2", "y", out_shape=[2, 2], dtype=5, peer=0)
    model.weight("ids", np.array([6, 0]))
    model.op("c_embedding", "z", W="y", Ids="ids", start_index=5)
    program = piragua._src.formats.load_program(*model.fetch("z").content())
    assert sum("collective" in op.definition.effects for op in program.block.ops) == 13
    (found,) = piragua._src.compiler.compile(program)(piragua.eye(2))
    assert found.tolist() == [[0, 1], [0, 0]]


def test_a_checkpoint_survives_a_save_that_is_cut_short(tmp_path, monkeypatch):
    state = {"layer": {"w": piragua.ones([2], "bfloat16")}, "step": 1}
    distributed.save_state_dict(state, tmp_path)
    names = [value for _, value, _ in pickletools.genops((tmp_path / "0.metadata").read_bytes())]
    assert "paddle.distributed.flex_checkpoint.dcp.metadata Metadata" in names
    state["layer"]["w"].zero_()
    state["step"] = 2
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("piragua._src.distributed.checkpoints.replacing", None)
        distributed.save_state_dict(state, tmp_path)
    distributed.load_state_dict(state, tmp_path)
    assert (state["layer"]["w"].tolist(), state["step"]) == ([1, 1], 1)
    distributed.save_state_dict(state, tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["0_1.distcp", "1.metadata"]


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match="no complete checkpoint"):
        distributed.load_state_dict({}, tmp_path)
    distributed.save_state_dict({"a": piragua.ones([2]), "b": {"c": piragua.ones([])}}, tmp_path)
    a = piragua.zeros([2])
    for rest, cause in [
        ({"c": a}, "lacks c"),
        ({"b": {"c": a}}, "shape"),
        ({"b": {}}, "optimizer"),
    ]:
        with pytest.raises(ValueError, match=cause):
            distributed.load_state_dict({"a": a} | rest, tmp_path)
    piragua.save({"a": piragua.ones([3])}, tmp_path / "0_0.distcp")
    with pytest.raises(ValueError, match="lacks its block of a"):
        distributed.load_state_dict({"a": a}, tmp_path)
    piragua.save({"a": 1}, tmp_path / "0.metadata")
    with pytest.raises(ValueError, match="does not describe"):
        distributed.load_state_dict({"a": a}, tmp_path)
    assert a.tolist() == [0, 0]
