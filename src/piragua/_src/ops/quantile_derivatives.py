"""How a random draw moves with a parameter while the share of draws below it stays the same.

That derivative is the implicit reparameterisation gradient: the derivative of the cumulative
distribution for the parameter, over the density, negated.
"""

from __future__ import annotations

from piragua._src.core.dtypes import float64
from piragua._src.dispatch import Tensor
from piragua._src.ops.basic import as_type
from piragua._src.ops.comparison import minimum, where
from piragua._src.ops.exponential import exp, log, log1p, sqrt
from piragua._src.ops.special import gammainc, gammaincc, lgamma

_STEP = 1e-5  # of a central difference, whose two errors are then about 1e-9 in float64
_LARGE = 1e5  # from this concentration on, the asymptotic form is the more exact


def gamma_derivative(concentration: Tensor, value: Tensor) -> Tensor:
    """Return the derivative for `concentration` of a gamma draw of scale 1 that gave `value`."""
    is_positive = (concentration > 0) & (value > 0)  # small concentrations underflow
    shape, x = (where(is_positive, as_type(each, float64), 1) for each in (concentration, value))
    is_large = shape > _LARGE
    moderate = _by_difference(where(is_large, 1, shape), where(is_large, 1, x))
    derivative = where(is_large, _asymptotic(shape, x), moderate)
    return as_type(where(is_positive, derivative, 0), value.dtype)


def _by_difference(shape: Tensor, x: Tensor) -> Tensor:
    step = _STEP * minimum(shape, sqrt(shape))
    low, high = shape - step, shape + step
    below, above = gammainc(low, x), gammaincc(low, x)
    # The smaller tail keeps its digits.
    gain = where(below < above, below - gammainc(high, x), gammaincc(high, x) - above)
    return exp(log(gain / (high - low)) + x + lgamma(shape) - (shape - 1) * log(x))


def _asymptotic(shape: Tensor, x: Tensor) -> Tensor:
    excess = (x - shape) / shape
    ratio = where(excess == 0, 1, log1p(excess) / excess)
    return (1 + excess) * ratio + (2 + excess) / (12 * shape)
