"""The base of learning-rate schedules."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Mapping
from typing import Any

from piragua._src.core.errors import require
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import Tensor


def require_rate(name: str, value: Any) -> float:
    """Return a learning rate as a float."""
    require(isinstance(value, numbers.Real) and not value < 0, name, value, "a number, 0 or more")
    return float(value)


class LRScheduler:
    """A learning rate that changes with each `step`. A subclass defines `get_lr`."""

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.base_lr = self.last_lr = require_rate("learning_rate", learning_rate)
        self.last_epoch = last_epoch
        self.verbose = verbose
        self.step()

    def __call__(self) -> float:
        """Return the present rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: Any = None) -> None:
        """Go to the next epoch, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        # A subclass whose `get_lr` builds on the last rate may offer this for jumps.
        jump = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._set((jump or self.get_lr)())

    def _set(self, rate: float) -> None:
        self.last_lr = rate
        if self.verbose:
            self._report(rate)

    @side_effect
    def _report(self, rate: float) -> None:
        print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {rate}.")

    def state_keys(self) -> None:
        """Set `keys` to the names of the attributes that `state_dict` holds."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume."""
        self.state_keys()
        held = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {key: float(x) if isinstance(x, Tensor) else x for key, x in held.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned."""
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the state of {type(self).__name__} lacks {', '.join(missing)}")
        if unused := [key for key in state_dict if key not in self.keys]:
            warnings.warn(f"{type(self).__name__} does not use the state {unused}", stacklevel=2)
        vars(self).update({key: state_dict[key] for key in self.keys})

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Do what `set_state_dict` does."""
        self.set_state_dict(state_dict)
