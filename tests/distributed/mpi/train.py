"""A Paddle script that trains from its latest checkpoint: `train.py FOLDER [FAULT]`."""

import os
import signal
import subprocess
import sys

import paddle
import paddle.distributed as dist

folder, fault = sys.argv[1], "".join(sys.argv[2:])
rank = int(os.environ["PADDLE_TRAINER_ID"])
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
with open(f"{folder}/pids", "a") as pids:
    print(os.getpid(), helper.pid, file=pids)
if (fault, rank) == ("early", 1):
    raise ValueError("before joining")

dist.init_parallel_env()
os.write(1, f"cores {sorted(os.sched_getaffinity(0))}\n".encode())  # whole lines do not mix
paddle.seed(rank)
model = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 1))
optimizer = paddle.optimizer.Adam(0.1, parameters=model.parameters())
model, optimizer, _ = dist.sharding.group_sharded_parallel(model, optimizer, "os_g")
state = {"model": model.state_dict(), "optimizer": optimizer, "step": 0}
if os.path.exists(f"{folder}/saved"):
    dist.load_state_dict(state, f"{folder}/saved")
for step in range(state["step"], 6):
    if (step, rank) == (3, 1):
        if fault == "raise":
            raise ValueError("in step 3")
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "exit":
            sys.exit()
    loss = (model(paddle.arange(4.0) + step + rank) ** 2).sum()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    os.write(1, f"loss {rank} {step} {loss.item()}\n".encode())
    dist.save_state_dict(state | {"step": step + 1}, f"{folder}/saved")
helper.kill()
