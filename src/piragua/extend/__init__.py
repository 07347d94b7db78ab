"""Add ops and kernels of your own."""

from piragua._src.extend.kernels import register_kernel as register_kernel
from piragua._src.extend.ops import elementwise as elementwise
from piragua.extend import scalar as scalar
