"""Real Paddle loads the checkpoints that we write."""

import json
import os
import subprocess

import piragua as paddle

READER = """
import json, sys, paddle
def plain(x):
    if isinstance(x, dict):
        return {key: plain(value) for key, value in x.items()}
    return [str(x.dtype), x.astype("float64").tolist()] if paddle.is_tensor(x) else x
loaded = [paddle.load(path, safetensors=path.endswith("safe")) for path in sys.argv[1:]]
print(json.dumps([*map(plain, loaded)]))
"""


def test_paddle_loads_each_layout(tmp_path):
    x = paddle.arange(6).reshape([2, 3]).T
    state = {dtype: x.astype(dtype) for dtype in ("int64", "float16", "bfloat16", "float32")}
    plain = {dtype: [f"paddle.{dtype}", x.tolist()] for dtype in state}
    files = {
        "flat": (state, {}, plain),
        "old": (state, {"protocol": 2}, plain),
        "nested": ({"model": state, "epoch": 3}, {}, {"model": plain, "epoch": 3}),
        "record": (x, {"use_binary_format": True}, plain["int64"]),
        "safe": ({"int64": x}, {"safetensors": True}, {"int64": plain["int64"]}),
    }
    for name, (obj, options, _) in files.items():
        paddle.save(obj, tmp_path / name, **options)
    command = [os.environ["PADDLE_PYTHON"], "-I", "-c", READER, *files]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert json.loads(printed.splitlines()[-1]) == [expected for *_, expected in files.values()]
