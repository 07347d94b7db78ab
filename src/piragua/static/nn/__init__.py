"""Control flow, sequence ops, and functions that make their own parameters."""

from piragua._src.control import case as case
from piragua._src.control import cond as cond
from piragua._src.control import switch_case as switch_case
from piragua._src.control import while_loop as while_loop
from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.dispatch.opdef import publish as _publish
from piragua._src.nn.parameter import create_parameter as create_parameter
from piragua._src.ops.sequences import lod_append as lod_append
from piragua._src.ops.sequences import lod_reset as lod_reset
from piragua._src.ops.sequences import sequence_concat as sequence_concat
from piragua._src.ops.sequences import sequence_enumerate as sequence_enumerate
from piragua._src.ops.sequences import sequence_erase as sequence_erase
from piragua._src.ops.sequences import sequence_expand as sequence_expand
from piragua._src.ops.sequences import sequence_expand_as as sequence_expand_as
from piragua._src.ops.sequences import sequence_first_step as sequence_first_step
from piragua._src.ops.sequences import sequence_last_step as sequence_last_step
from piragua._src.ops.sequences import sequence_pad as sequence_pad
from piragua._src.ops.sequences import sequence_pool as sequence_pool
from piragua._src.ops.sequences import sequence_reshape as sequence_reshape
from piragua._src.ops.sequences import sequence_reverse as sequence_reverse
from piragua._src.ops.sequences import sequence_scatter as sequence_scatter
from piragua._src.ops.sequences import sequence_slice as sequence_slice
from piragua._src.ops.sequences import sequence_softmax as sequence_softmax
from piragua._src.ops.sequences import sequence_unpad as sequence_unpad
from piragua._src.static.callbacks import py_func as py_func
from piragua._src.static.callbacks import static_pylayer as static_pylayer
from piragua._src.static.layers import batch_norm as batch_norm
from piragua._src.static.layers import bilinear_tensor_product as bilinear_tensor_product
from piragua._src.static.layers import conv2d as conv2d
from piragua._src.static.layers import conv2d_transpose as conv2d_transpose
from piragua._src.static.layers import conv3d as conv3d
from piragua._src.static.layers import conv3d_transpose as conv3d_transpose
from piragua._src.static.layers import embedding as embedding
from piragua._src.static.layers import fc as fc
from piragua._src.static.layers import group_norm as group_norm
from piragua._src.static.layers import instance_norm as instance_norm
from piragua._src.static.layers import layer_norm as layer_norm
from piragua._src.static.layers import nce as nce
from piragua._src.static.layers import prelu as prelu
from piragua._src.static.layers import row_conv as row_conv
from piragua._src.static.layers import sequence_conv as sequence_conv
from piragua._src.static.layers import spectral_norm as spectral_norm
from piragua._src.vision.layers import static_deform_conv2d as _deform_conv2d

deform_conv2d = _deform_conv2d

_publish(globals())
__getattr__, __dir__ = _lazy_submodules(__name__)
