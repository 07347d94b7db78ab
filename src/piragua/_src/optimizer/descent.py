"""Gradient descent and its older refinements. The arithmetic is in `rules`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor
from piragua._src.optimizer import rules
from piragua._src.optimizer.base import Clip, Decay, Optimizer, Parameters
from piragua._src.optimizer.regularizer import L2Decay
from piragua._src.optimizer.state import Accumulator, Group, Rate

__all__ = ["ASGD", "SGD", "Adadelta", "Adagrad", "Momentum", "RMSProp", "Rprop"]


class SGD(Optimizer):
    """Stochastic gradient descent."""

    _rule = staticmethod(rules.sgd)

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(multi_precision)

    def _leaves_unused_rows(self, param: Tensor, group: Group) -> bool:
        return True


class Momentum(Optimizer):
    """Descent along a decaying sum of gradients, each multiplied by `rescale_grad` first."""

    _rule = staticmethod(rules.momentum)
    _velocity_acc_str = "velocity"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(multi_precision, momentum=momentum, use_nesterov=use_nesterov)
        self._rescale_grad = rescale_grad
        penalty = self.regularization if self._decays_in_rule(self.regularization) else None
        self._regularization_method = "l2_decay" if penalty else ""  # for subclasses
        self._regularization_coeff = penalty._coeff if penalty else 0.0

    def _decays_in_rule(self, penalty: object) -> TypeGuard[L2Decay]:
        return type(penalty) is L2Decay

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [Accumulator("velocity")]

    def _grad_factor(self, group: Group) -> float:
        return group.get("rescale_grad", self._rescale_grad)


class Adagrad(Optimizer):
    """Descent that slows each element by the norm of all its gradients so far."""

    _rule = staticmethod(rules.adagrad)
    _moment_acc_str = "moment"

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-06,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(epsilon=epsilon)
        self.initial_accumulator_value = initial_accumulator_value

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        start = group.get("initial_accumulator_value", self.initial_accumulator_value)
        return [Accumulator("moment", start)]

    def _leaves_unused_rows(self, param: Tensor, group: Group) -> bool:
        return True


class Adadelta(Optimizer):
    """Descent scaled by the size of recent steps over the size of recent gradients."""

    _rule = staticmethod(rules.adadelta)

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        epsilon: float = 1e-06,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(epsilon=epsilon, rho=rho)

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [Accumulator("_avg_squared_grad"), Accumulator("_avg_squared_update")]


class RMSProp(Optimizer):
    """Descent divided by the root mean square of recent gradients, or by their deviation."""

    _rule = staticmethod(rules.rmsprop)

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-06,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(rho=rho, epsilon=epsilon, momentum=momentum, centered=centered)

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [Accumulator("momentum"), Accumulator("mean_square"), Accumulator("mean_grad")]


class ASGD(Optimizer):
    """Descent along the mean of the last `batch_num` gradients."""

    _rule = staticmethod(rules.asgd)

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        batch_num: int = 1,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        require(isinstance(batch_num, int) and batch_num > 0, "batch_num", batch_num, "1 or more")
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(multi_precision)
        self._n = batch_num

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        history = Accumulator("y", shape=(self._n, *param.meta.shape))
        return [Accumulator("d"), history, Accumulator("m", 0, (1,), dtypes.int64)]


class Rprop(Optimizer):
    """Descent by the sign of the gradient, for full batches. `learning_rate` is the first step."""

    _rule = staticmethod(rules.rprop)

    def __init__(
        self,
        learning_rate: float = 0.001,
        learning_rate_range: tuple[float, float] = (1e-05, 50),
        parameters: Parameters = None,
        etas: tuple[float, float] = (0.5, 1.2),
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        low, high = learning_rate_range
        is_within = 0 < low <= learning_rate <= high
        require(is_within, "learning_rate", learning_rate, f"positive and from {low} to {high}")
        require(0 < etas[0] < 1 < etas[1], "etas", etas, "one between 0 and 1, then one above 1")
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._configure(multi_precision, etas=tuple(etas), learning_rate_range=(low, high))

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [Accumulator("prevs"), Accumulator("learning_rates", self.get_lr())]
