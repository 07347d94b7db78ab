"""The functions that layers are made of."""

from piragua._src.compat.attention import sdp_kernel as sdp_kernel
from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.dispatch.opdef import publish as _publish
from piragua._src.ops.diagonals import diag_embed as diag_embed
from piragua._src.ops.linalg.vector_norms import pdist as pdist
from piragua._src.ops.nn.activation import *
from piragua._src.ops.nn.alignment import *
from piragua._src.ops.nn.attention import *
from piragua._src.ops.nn.classification import *
from piragua._src.ops.nn.conv import *
from piragua._src.ops.nn.distance import *
from piragua._src.ops.nn.dropout import *
from piragua._src.ops.nn.embedding import *
from piragua._src.ops.nn.interpolation import *
from piragua._src.ops.nn.linear import *
from piragua._src.ops.nn.losses import *
from piragua._src.ops.nn.noisy_activation import *
from piragua._src.ops.nn.normalization import *
from piragua._src.ops.nn.packed_attention import *
from piragua._src.ops.nn.padding import *
from piragua._src.ops.nn.patches import *
from piragua._src.ops.nn.pool import *
from piragua._src.ops.nn.pool_places import *
from piragua._src.ops.nn.rearranging import *
from piragua._src.ops.nn.sampling import *
from piragua._src.ops.nn.softmax import *
from piragua._src.tensor.activations import *

__getattr__, __dir__ = _lazy_submodules(__name__)

_publish(globals())
