"""The update rules: pure functions made of ops, so they run eagerly, in a Program, or fused.

Each takes a parameter, its gradient, the learning rate and its accumulators, then settings by
keyword. It returns the new parameter and the new accumulators, in the same order.
"""

from __future__ import annotations

from typing import TypeAlias

from piragua._src.dispatch import Tensor, devices
from piragua._src.ops.basic import cast, reshape
from piragua._src.ops.comparison import clip, maximum, minimum, where
from piragua._src.ops.complex import sign
from piragua._src.ops.creation import arange
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.reduction import sum as total
from piragua._src.optimizer.clip import norm_of

Setting: TypeAlias = "float | Tensor"
Updated: TypeAlias = "tuple[Tensor, ...]"


def _blend(average: Tensor, new: Tensor, keep: Setting) -> Tensor:
    return keep * average + (1 - keep) * new


def _unspent(power: Tensor) -> Tensor:
    """Return `1 - power` as a 0-d tensor. Files hold a power with the shape [1]."""
    return 1 - reshape(power, ())


def sgd(param: Tensor, grad: Tensor, rate: Tensor) -> Updated:
    """Go down the gradient."""
    return (param - rate * grad,)


def momentum(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    *,
    momentum: float,
    use_nesterov: bool,
) -> Updated:
    """Go down a decaying sum of gradients."""
    velocity = momentum * velocity + grad
    return param - rate * (grad + momentum * velocity if use_nesterov else velocity), velocity


def adagrad(
    param: Tensor, grad: Tensor, rate: Tensor, squares: Tensor, *, epsilon: float
) -> Updated:
    """Divide each element's step by the norm of all its gradients so far."""
    squares = squares + grad * grad
    return param - rate * grad / (sqrt(squares) + epsilon), squares


def adadelta(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    squares: Tensor,
    step_squares: Tensor,
    *,
    rho: float,
    epsilon: float,
) -> Updated:
    """Scale by the size of recent steps over the size of recent gradients."""
    squares = _blend(squares, grad * grad, rho)
    step = sqrt(step_squares + epsilon) / sqrt(squares + epsilon) * grad
    return param - rate * step, squares, _blend(step_squares, step * step, rho)


def rmsprop(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    squares: Tensor,
    mean: Tensor,
    *,
    rho: float,
    epsilon: float,
    momentum: float,
    centered: bool,
) -> Updated:
    """Divide by the root mean square, or the deviation, of recent gradients."""
    spread = squares = _blend(squares, grad * grad, rho)
    if centered:
        mean = _blend(mean, grad, rho)
        spread = maximum(squares - mean * mean, 0)  # rounding can take it below zero
    velocity = momentum * velocity + rate * grad / sqrt(spread + epsilon)
    return param - velocity, velocity, squares, mean


def adam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    mean: Tensor,
    squares: Tensor,
    power1: Tensor,
    power2: Tensor,
    *peak: Tensor,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    decay: float = 0.0,
    lazy_mode: bool = False,
) -> Updated:
    """Divide the mean of recent gradients by their root mean square, or by its `peak` so far.

    `decay` shrinks the parameter apart from that. `lazy_mode` leaves rows without a gradient alone.
    """
    new_mean, new_squares = _blend(mean, grad, beta1), _blend(squares, grad * grad, beta2)
    new_peak = [maximum(highest, new_squares) for highest in peak]
    new_powers = power1 * beta1, power2 * beta2
    correction = sqrt(_unspent(power2))
    spread = sqrt(new_peak[0] if peak else new_squares) + epsilon * correction
    shrunk = param * (1 - rate * decay) if decay else param
    new_param = shrunk - rate * correction / _unspent(power1) * (new_mean / spread)
    new = [new_param, new_mean, new_squares, *new_peak]
    if lazy_mode:
        is_used = total(abs(grad), -1, keepdim=True) != 0
        pairs = zip(new, (shrunk, mean, squares, *peak), strict=True)
        new = [where(is_used, after, before) for after, before in pairs]
    return *new[:3], *new_powers, *new[3:]


def adamax(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    mean: Tensor,
    peak: Tensor,
    power1: Tensor,
    *,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
) -> Updated:
    """Divide the mean of recent gradients by their decaying maximum."""
    mean, peak = _blend(mean, grad, beta1), maximum(abs(grad), beta2 * peak + epsilon)
    return param - rate / _unspent(power1) * (mean / peak), mean, peak, power1 * beta1


def lamb(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    mean: Tensor,
    squares: Tensor,
    power1: Tensor,
    power2: Tensor,
    *,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    decay: float,
    always_adapt: bool,
) -> Updated:
    """Go in Adam's direction, by a length in proportion to the parameter's norm."""
    mean, squares = _blend(mean, grad, beta1), _blend(squares, grad * grad, beta2)
    step = mean / _unspent(power1) / (sqrt(squares / _unspent(power2)) + epsilon) + decay * param
    if decay > 0 or always_adapt:
        size, length = norm_of(param), norm_of(step)
        rate = where((size > 0) & (length > 0), rate * size / length, rate)
    return param - rate * step, mean, squares, power1 * beta1, power2 * beta2


def nadam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    decay_power: Tensor,
    power2: Tensor,
    product: Tensor,
    mean: Tensor,
    squares: Tensor,
    *,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    momentum_decay: float,
) -> Updated:
    """Adam with Nesterov's look ahead, and a momentum that warms up."""
    decay_power, power2 = decay_power * 0.96, power2 * beta2
    cold = 0.5 * decay_power**momentum_decay
    now, ahead = beta1 * (1 - cold), beta1 * (1 - cold * 0.96**momentum_decay)
    product = product * now
    mean, squares = _blend(mean, grad, beta1), _blend(squares, grad * grad, beta2)
    direction = ahead * mean / (1 - product * ahead) + (1 - now) * grad / (1 - product)
    step = direction / (sqrt(squares / (1 - power2)) + epsilon)
    return param - rate * step, decay_power, power2, product, mean, squares


def radam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    power1: Tensor,
    power2: Tensor,
    rho: Tensor,
    mean: Tensor,
    squares: Tensor,
    *,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
) -> Updated:
    """Use momentum alone until enough gradients have been seen to trust Adam's scaling."""
    power1, power2 = power1 * beta1, power2 * beta2
    rho = (rho * (beta2 - power2) + power2) / (1 - power2)  # t * beta2**t / (1 - beta2**t)
    mean, squares = _blend(mean, grad, beta1), _blend(squares, grad * grad, beta2)
    most = 2 / (1 - beta2) - 1
    seen = most - 2 * rho
    trust = sqrt((seen - 4) * (seen - 2) * most / ((most - 4) * (most - 2) * seen))
    scale = where(seen > 5, trust * sqrt(1 - power2) / (sqrt(squares) + epsilon), 1.0)
    return param - rate * mean / (1 - power1) * scale, power1, power2, rho, mean, squares


def asgd(
    param: Tensor, grad: Tensor, rate: Tensor, summed: Tensor, history: Tensor, count: Tensor
) -> Updated:
    """Go down the mean of the gradients in `history`, where `grad` replaces the oldest."""
    length = history.meta.shape[0]
    is_oldest = reshape(
        devices.freed(arange(length)) == count % length, (length,) + (1,) * grad.ndim
    )
    summed = summed - total(where(is_oldest, history, 0.0), 0) + grad
    known = cast(reshape(minimum(count + 1, length), ()), rate.dtype)
    return param - rate / known * summed, summed, where(is_oldest, grad, history), count + 1


def rprop(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    previous: Tensor,
    steps: Tensor,
    *,
    etas: tuple[float, float],
    learning_rate_range: tuple[float, float],
) -> Updated:
    """Give each element its own step, which grows while its gradient keeps its sign."""
    agreement = sign(grad) * sign(previous)
    steps = where(agreement < 0, steps * etas[0], where(agreement > 0, steps * etas[1], steps))
    steps, grad = clip(steps, *learning_rate_range), where(agreement < 0, 0.0, grad)
    return param - sign(grad) * steps, grad, steps
