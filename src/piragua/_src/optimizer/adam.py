"""Adam and its relatives. The arithmetic is in `rules`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor
from piragua._src.optimizer import rules
from piragua._src.optimizer.base import Clip, Decay, Optimizer, Parameters
from piragua._src.optimizer.regularizer import WeightDecayRegularizer
from piragua._src.optimizer.rules import Setting
from piragua._src.optimizer.state import Accumulator, Group, Rate

__all__ = ["Adam", "AdamW", "Adamax", "Lamb", "NAdam", "RAdam"]

_MOMENTS = [Accumulator("moment1"), Accumulator("moment2")]


def _powers(settings: Group, names: Sequence[str] = ("beta1", "beta2")) -> list[Accumulator]:
    return [Accumulator(f"{name}_pow_acc", settings[name], (1,)) for name in names]


class Adam(Optimizer):
    """Descent along the mean of recent gradients, divided by their root mean square.

    `amsgrad` divides by the largest so far. With `lazy_mode`, the rows of a sparse embedding that
    a batch does not use stay as they are.
    """

    _rule = staticmethod(rules.adam)
    # Subclasses ask for the accumulators by these names.
    _moment1_acc_str, _moment2_acc_str = "moment1", "moment2"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"
    _moment2_acc_max_str = "moment2_max"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: Setting = 1e-08,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(
            multi_precision, beta1=beta1, beta2=beta2, epsilon=epsilon, lazy_mode=lazy_mode
        )
        self._amsgrad = amsgrad

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        peak = [Accumulator("moment2_max")] if self._amsgrad else []
        return [*_MOMENTS, *_powers(Optimizer._settings(self, param, group)), *peak]

    def _settings(self, param: Tensor, group: Group) -> dict[str, Any]:
        settings = super()._settings(param, group)
        is_lazy = settings["lazy_mode"] and param._has_sparse_grad
        return settings | {"lazy_mode": is_lazy}

    def _leaves_unused_rows(self, param: Tensor, group: Group) -> bool:
        settings = self._settings(param, group)
        return bool(settings["lazy_mode"] and not settings.get("decay"))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, and not through the gradient.

    `apply_decay_param_fun` tells from a parameter's name whether it decays, and `lr_ratio` gives
    a parameter's factor on the learning rate.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: Setting = 1e-08,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        is_number = isinstance(weight_decay, (int, float, Tensor))
        require(is_number, "weight_decay", weight_decay, "a number")
        require(lr_ratio is None or callable(lr_ratio), "lr_ratio", lr_ratio, "a function")
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            grad_clip=grad_clip,
            lazy_mode=lazy_mode,
            multi_precision=multi_precision,
            amsgrad=amsgrad,
            name=name,
        )
        self._weight_decay, self._apply_decay_param_fun = float(weight_decay), apply_decay_param_fun
        self._lr_ratio, self._use_lowprecision_moment = lr_ratio, use_lowprecision_moment
        self._default_dict["weight_decay"] = self._weight_decay
        self._params_name: set[str] = set()  # a subclass notes here what it has decayed

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        is_low = self._use_lowprecision_moment and not self._has_master(param)
        slots = super()._slots(param, group)
        return [s._replace(dtype=param.dtype) if is_low and not s.shape else s for s in slots]

    def _settings(self, param: Tensor, group: Group) -> dict[str, Any]:
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(param.name)
        decay = float(group.get("weight_decay", self._weight_decay)) if decays else 0.0
        return super()._settings(param, group) | {"decay": decay}

    def _rate_ratio(self, param: Tensor) -> Any:
        return self._lr_ratio(param) if self._lr_ratio else 1

    def _update_param_group(self, parameters: Group) -> Any:
        self._weight_decay = parameters.get("weight_decay", self._default_dict["weight_decay"])
        return super()._update_param_group(parameters)

    def _regularizer(self, param: Tensor, group: Group) -> WeightDecayRegularizer | None:
        return getattr(param, "regularizer", None)


class Adamax(Optimizer):
    """Adam with a decaying maximum in place of the root mean square."""

    _rule = staticmethod(rules.adamax)

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: Setting = 1e-08,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon)

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        powers = _powers(self._settings(param, group), ["beta1"])
        return [Accumulator("moment"), Accumulator("inf_norm"), *powers]


class Lamb(Optimizer):
    """AdamW for large batches: each parameter's step is in proportion to its norm.

    One without weight decay takes Adam's own step, unless `always_adapt` is on.
    """

    _rule = staticmethod(rules.lamb)
    _moment1_acc_str, _moment2_acc_str = "moment1", "moment2"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: Setting = 1e-06,
        parameters: Parameters = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._configure(
            multi_precision,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            lamb_weight_decay=lamb_weight_decay,
            exclude_from_weight_decay_fn=exclude_from_weight_decay_fn,
            always_adapt=always_adapt,
        )

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [*_MOMENTS, *_powers(Optimizer._settings(self, param, group))]

    def _settings(self, param: Tensor, group: Group) -> dict[str, Any]:
        settings = super()._settings(param, group)
        decay, exclude = map(settings.pop, ("lamb_weight_decay", "exclude_from_weight_decay_fn"))
        return settings | {"decay": 0.0 if exclude and exclude(param) else decay}


class NAdam(Optimizer):
    """Adam with Nesterov's look ahead."""

    _rule = staticmethod(rules.nadam)

    def __init__(
        self,
        learning_rate: Rate = 0.002,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: Setting = 1e-08,
        momentum_decay: float = 0.004,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon, momentum_decay=momentum_decay)

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        products = ("momentum_decay_pow", "beta2_pow", "mu_product")
        return [*(Accumulator(name, 1.0) for name in products), *_MOMENTS]


class RAdam(Optimizer):
    """Adam that needs no warm-up: it holds back its scaling until it has seen enough gradients."""

    _rule = staticmethod(rules.radam)

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: Setting = 1e-08,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon)

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [*(Accumulator(name, 1.0) for name in ("beta1_pow", "beta2_pow", "rho")), *_MOMENTS]
