"""What a GPU's plan calls is there in the real libraries, as the stand-in has it.

They import without a driver. That happens in another process, since this one has the stand-in.
"""

import importlib.util
import json
import subprocess
import sys

import pytest

from piragua._src.codegen import nvrtc
from tests.gpu.test_generators import needs_nvrtc

SCRIPT = """
import json, cupy
from unittest import mock
from piragua._src.core import gpu
from tests.gpu.record import parameters

cuda = cupy.cuda
methods = [cuda.Module.load, cuda.Module.get_function, cuda.Graph.launch]
methods += [cuda.Stream.begin_capture, cuda.Stream.end_capture]
found = {x.__name__: parameters(x) for x in methods}
found |= {name: value for name, value in vars(cuda.runtime).items() if name.startswith("CUDA_R")}

def flushes():
    source = 'extern "C" __global__ void square(float *x) { *x *= *x; }'
    as_ptx = lambda arch: ("-arch=compute_90", "ptx")
    with mock.patch.object(cuda.compiler, "_get_arch_for_options_for_nvrtc", as_ptx):
        with mock.patch.object(cuda.compiler.function, "Module"):
            module = cuda.compiler._compile_module_with_cache(source, (), arch="90")
    return b"mul.ftz" in module.load.call_args.args[0]

found["flushes"] = [flushes(), gpu.keep_subnormals(cuda.compiler), flushes()][::2]
print(json.dumps(found))
"""


@needs_nvrtc
@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy's wheel")
def test_names_parameters_and_constants(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, check=True)
    expected = {
        **{"load": ["cubin"], "get_function": ["name"], "launch": ["stream"]},
        **{"begin_capture": ["mode"], "end_capture": [], "flushes": [True, False]},
        **{"CUDA_R_32F": 0, "CUDA_R_64F": 1, "CUDA_R_16F": 2, "CUDA_R_16BF": 14},
    }
    found = json.loads(done.stdout)
    assert {name: found.get(name) for name in expected} == expected


@needs_nvrtc
def test_nvrtc_makes_ptx_for_a_gpu_that_it_does_not_know():
    code = nvrtc.compiled('extern "C" __global__ void empty() {}', nvrtc.architecture_for(990))
    assert b".entry empty" in code and code.endswith(b"\0")
