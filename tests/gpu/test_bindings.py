"""What a GPU's plan calls is there in the real libraries, as the stand-in has it.

They import without a driver. That happens in another process, since this one has the stand-in.
"""

import importlib.util
import json
import subprocess
import sys

import pytest

from tests.gpu.standin import kernels

SCRIPT = """
import json, cupy, nvmath
from nvmath.bindings import cublas
from tests.gpu.record import parameters

cuda = cupy.cuda
methods = [cuda.Module.load, cuda.Module.get_function, cuda.Graph.launch]
methods += [cuda.Stream.begin_capture, cuda.Stream.end_capture]
functions = [cublas.create, cublas.set_stream, cublas.set_workspace, cublas.gemm_strided_batched_ex]
found = {x.__name__: parameters(x) for x in methods + functions}
enums = cublas.ComputeType, cublas.GemmAlgo, nvmath.CudaDataType
print(json.dumps(found | {k: int(x) for enum in enums for k, x in enum.__members__.items()}))
"""
GEMM = """
    handle transa transb m n k alpha a atype lda stride_a b btype ldb stride_b beta
    c ctype ldc stride_c batch_count compute_type algo
"""


@pytest.mark.skipif(not importlib.util.find_spec("nvmath"), reason="needs CuPy's wheel")
def test_names_parameters_and_constants():
    done = subprocess.run([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, check=True)
    expected = {
        **{"load": ["cubin"], "get_function": ["name"], "launch": ["stream"]},
        **{"begin_capture": ["mode"], "end_capture": [], "create": []},
        "set_stream": ["handle", "stream_id"],
        "set_workspace": ["handle", "workspace", "workspace_size_in_bytes"],
        "gemm_strided_batched_ex": GEMM.split(),
        **{"CUDA_R_32F": 0, "CUDA_R_64F": 1, "CUDA_R_16F": 2, "CUDA_R_16BF": 14},
        **vars(kernels.cublas.ComputeType),
        **vars(kernels.cublas.GemmAlgo),
    }
    found = json.loads(done.stdout)
    assert {name: found[name] for name in expected} == expected
