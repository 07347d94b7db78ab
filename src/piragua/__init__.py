"""PaddlePaddle's programming model on a compiler written in Python."""

import sys as _sys
import typing as _typing

from piragua._src.core.collector import importing as _importing

with _importing():
    from piragua import linalg as linalg
    from piragua._src.alias import install_as_paddle as install_as_paddle
    from piragua._src.autograd.functional import grad as grad
    from piragua._src.autograd.modes import *
    from piragua._src.compat.modules import serve_private_names as _serve_private_names
    from piragua._src.core.cores import *
    from piragua._src.core.flags import *
    from piragua._src.core.flags import read_environment as _read_flags
    from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
    from piragua._src.core.places import *
    from piragua._src.core.ranks import follow_launcher as _follow_launcher
    from piragua._src.core.readers import batch as batch
    from piragua._src.core.release import PADDLE_VERSION as _PADDLE_VERSION
    from piragua._src.dispatch import Tensor as Tensor
    from piragua._src.dispatch.opdef import publish as _publish
    from piragua._src.nn.initializers import LazyGuard as LazyGuard
    from piragua._src.nn.parameter import *
    from piragua._src.ops.arithmetic import *
    from piragua._src.ops.basic import *
    from piragua._src.ops.closeness import *
    from piragua._src.ops.comparison import *
    from piragua._src.ops.complex import *
    from piragua._src.ops.creation import *
    from piragua._src.ops.diagonals import *
    from piragua._src.ops.exponential import *
    from piragua._src.ops.gather import *
    from piragua._src.ops.generator import *
    from piragua._src.ops.histograms import *
    from piragua._src.ops.joining import *
    from piragua._src.ops.linalg.einsum import *
    from piragua._src.ops.linalg.factoring import cholesky as cholesky
    from piragua._src.ops.linalg.matrix_norms import *
    from piragua._src.ops.linalg.products import *
    from piragua._src.ops.linalg.spectra import eigvalsh as eigvalsh
    from piragua._src.ops.linalg.vector_norms import *
    from piragua._src.ops.logic import *
    from piragua._src.ops.matmul import *
    from piragua._src.ops.nn.conv import conv1d as conv1d
    from piragua._src.ops.nn.conv import conv2d as conv2d
    from piragua._src.ops.nn.conv import conv3d as conv3d
    from piragua._src.ops.nn.normalization import group_norm as group_norm
    from piragua._src.ops.nn.normalization import layer_norm as layer_norm
    from piragua._src.ops.nn.pool import adaptive_avg_pool1d as adaptive_avg_pool1d
    from piragua._src.ops.quantiles import *
    from piragua._src.ops.random import *
    from piragua._src.ops.rearranging import *
    from piragua._src.ops.reduction import *
    from piragua._src.ops.repeating import *
    from piragua._src.ops.rounding import *
    from piragua._src.ops.scans import *
    from piragua._src.ops.scatter import *
    from piragua._src.ops.search import *
    from piragua._src.ops.shapes import *
    from piragua._src.ops.slicing import *
    from piragua._src.ops.sorting import *
    from piragua._src.ops.special import *
    from piragua._src.ops.statistics import *
    from piragua._src.ops.trigonometry import *
    from piragua._src.ops.views import *
    from piragua._src.static.switch import disable_static as disable_static
    from piragua._src.static.switch import enable_static as enable_static
    from piragua._src.static.switch import in_dynamic_mode as in_dynamic_mode
    from piragua._src.tensor import derive_from as _derive_from
    from piragua._src.tensor.constants import *
    from piragua._src.tensor.conversion import tolist as tolist
    from piragua._src.tensor.devices import *
    from piragua._src.tensor.dlpack import *
    from piragua._src.tensor.dtype_names import *
    from piragua._src.tensor.extras import softmax as softmax
    from piragua._src.tensor.limits import *
    from piragua._src.tensor.making import *
    from piragua._src.tensor.printing import set_printoptions as set_printoptions
    from piragua._src.tensor.properties import Size as Size
    from piragua._src.tensor.random_fills import *

    _publish(globals())
    _derive_from(globals())  # Tensor's methods, and in-place forms such as `add_`
    _derive_from(vars(linalg))

_serve_private_names()
_follow_launcher()
_read_flags()

# Packages read this to learn what Paddle can do. piragua's own version is its distribution's.
__version__ = _PADDLE_VERSION
__git_commit__ = "unknown"

paddle = _sys.modules[__name__]  # Paddle imports itself, and packages write `paddle.paddle`

if _typing.TYPE_CHECKING:  # to which `__getattr__` would mean that any name exists
    from piragua._late import *
else:
    __getattr__, __dir__ = _lazy_submodules(
        __name__,
        Model="_src.hapi.model",
        autocast="amp",
        DataParallel="_src.distributed.data_parallel",
        device_guard="device",
        Event="device",
        flops="_src.hapi.counting",
        get_autocast_cpu_dtype="amp",
        get_autocast_dtype="amp",
        get_autocast_gpu_dtype="amp",
        get_device_module="device",
        is_autocast_enabled="amp",
        load="_src.static.checkpoints",
        MmapStorage="_src.formats.storage",
        save="_src.static.checkpoints",
        Stream="device",
        summary="_src.hapi.counting",
        bartlett_window="_src.audio.windows",
        blackman_window="_src.audio.windows",
        hamming_window="_src.audio.windows",
        hann_window="_src.audio.windows",
        kaiser_window="_src.audio.windows",
    )
