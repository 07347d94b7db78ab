"""Code for NumPy 1 puts old names back into the module, and some packages add new ones."""

import pathlib
import re
import subprocess
import sys

import pytest

import piragua

PATCH = """
import ml_dtypes, numpy as np
np.bool, np.int, np.float, np.complex, np.object, np.str = bool, int, float, complex, object, str
np.long, np.bfloat16, np.float8_e5m2 = int, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2
"""
USE = """
mask = p.to_tensor(np.array([True, False]))
assert mask.dtype is p.bool and "dtype=bool," in repr(mask)
assert mask.astype(np.int).astype(np.bool).tolist() == [True, False]
y = p.nn.functional.conv2d(p.ones([2, 3, 16, 16]), p.ones([16, 3, 3, 3]), padding=1)
assert y.max().item() == 27 and (y > 0).all().item()
for dtype in (p.bool, p.bfloat16):
    p.save({"x": mask.astype(dtype)}, "state.pdparams")
    assert p.load("state.pdparams")["x"].dtype is dtype
spec = [p.static.InputSpec([2])]
p.jit.save(p.jit.to_static(lambda x: (x > 0) & mask, input_spec=spec), "model")
assert p.jit.load("model")(p.ones([2])).tolist() == [True, False]
p.vision.transforms.adjust_hue(np.ones((2, 2, 3), "uint8"), 0.25)
"""


@pytest.mark.parametrize("is_first", [True, False])
def test_a_script_may_patch_numpy(is_first, tmp_path):
    steps = [PATCH, "import piragua as p"][:: 1 if is_first else -1]
    subprocess.run([sys.executable, "-c", "\n".join([*steps, USE])], cwd=tmp_path, check=True)


def test_numpy_is_not_asked_which_dtypes_it_has():
    """Ruff's list of banned names holds the rest of this rule."""
    sources = pathlib.Path(piragua.__file__).parent.rglob("*.py")
    assert [x.name for x in sources if re.search(rb"hasattr\((np|numpy),", x.read_bytes())] == []
