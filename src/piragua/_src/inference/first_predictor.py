"""The predictor as Paddle 1 offered it, which takes and gives lists of `PaddleTensor`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core.dtypes import label_of
from piragua._src.inference.config import Config
from piragua._src.inference.kinds import DataType
from piragua._src.inference.predictor import Predictor


class PaddleBuf:
    """The elements of a PaddleTensor, flat."""

    def __init__(self, data: Any = ()) -> None:
        self.reset(data)

    def reset(self, data: Any) -> None:
        """Hold a copy of an array, or of a list as float32."""
        self._array = np.array(data, None if isinstance(data, np.ndarray) else np.float32).ravel()

    def length(self) -> int:
        """Return the number of bytes."""
        return self._array.nbytes

    def tolist(self, dtype: str) -> list[Any]:
        """Return the bytes read as numbers of `dtype`."""
        return self._array.view(dtype).tolist()

    def float_data(self) -> list[float]:
        """Return the float32 elements."""
        return self.tolist("float32")

    def int32_data(self) -> list[int]:
        """Return the int32 elements."""
        return self.tolist("int32")

    def int64_data(self) -> list[int]:
        """Return the int64 elements."""
        return self.tolist("int64")


class PaddleTensor:
    """A copy of an array, with a `name`, `shape`, `dtype` and `lod` that can be assigned."""

    def __init__(self, data: Any = (), name: str = "", lod: Any = (), copy: bool = True) -> None:
        self.name, self.lod = name, [list(level) for level in lod]
        self.data, self.shape = PaddleBuf(data), list(np.shape(data))
        self.dtype = DataType[label_of(self.data._array.dtype).upper()]

    def as_ndarray(self) -> np.ndarray[Any, Any]:
        """Return the elements in the tensor's shape."""
        return self.data._array.view(self.dtype.name.lower()).reshape(self.shape)


class PaddlePredictor(Predictor):
    """A Predictor with the method names of Paddle 1."""

    get_input_tensor = Predictor.get_input_handle
    get_output_tensor = Predictor.get_output_handle

    def zero_copy_run(self) -> None:
        """Run on what the input handles hold."""
        super().run()

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:  # type: ignore[override]
        """Return the outputs. Inputs are matched by name if all have the model's, else by order."""
        names, given = self.get_input_names(), [tensor.name for tensor in inputs]
        if len(given) != len(names):
            raise ValueError(f"the model takes {len(names)} inputs, not {len(given)}")
        for name, tensor in zip(given if set(given) == set(names) else names, inputs, strict=True):
            self.get_input_handle(name).copy_from_cpu(tensor.as_ndarray())
            self.get_input_handle(name).set_lod(tensor.lod)
        self.zero_copy_run()
        handles = [(name, self.get_output_handle(name)) for name in self.get_output_names()]
        return [PaddleTensor(handle.copy_to_cpu(), name, handle.lod()) for name, handle in handles]


def create_paddle_predictor(config: Config) -> PaddlePredictor:
    """Load the model that `config` names."""
    return PaddlePredictor(config)
