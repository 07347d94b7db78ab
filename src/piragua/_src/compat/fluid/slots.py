"""Samples as lines of text in files, for `Executor.train_from_dataset`.

A line has, for each input, the number of its values and then those values.
"""

from __future__ import annotations

import itertools
import random
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.compat.fluid.calling import declared_shape
from piragua._src.core.readers import grouped
from piragua._src.dispatch import Array, Tensor
from piragua._src.static.scopes import DenseTensor

Sample = list[Array]


class QueueDataset:
    """Reads its files in each pass, through the script's shell command if it has set one."""

    def __init__(self) -> None:
        self.filelist: Sequence[str] = ()
        self._variables: Sequence[Tensor] = ()
        self._command, self._batch_size = "cat", 32

    def set_filelist(self, filelist: Sequence[str]) -> None:
        """Name the files."""
        self.filelist = list(filelist)

    def set_use_var(self, var_list: Sequence[Tensor]) -> None:
        """Name the inputs, in the order that a line has them."""
        self._variables = list(var_list)

    def set_pipe_command(self, pipe_command: str) -> None:
        """Name the shell command that reads a file from its input and prints the lines."""
        self._command = pipe_command

    def set_batch_size(self, batch_size: int) -> None:
        """Choose the number of samples in a batch."""
        self._batch_size = batch_size

    def set_thread(self, thread_num: int) -> None:
        """Take the hint to train in several threads. Each op uses all cores anyway."""

    def _lines(self, path: str) -> Iterator[str]:
        with open(path, encoding="utf-8") as file:
            if self._command == "cat":
                yield from file
                return
            with subprocess.Popen(
                self._command, shell=True, stdin=file, stdout=subprocess.PIPE, text=True
            ) as child:
                yield from child.stdout or ()
            if child.returncode:
                raise RuntimeError(f"{self._command!r} ended with {child.returncode} on {path}")

    def _sample(self, line: str) -> Sample:
        words, sample = iter(line.split()), []
        for variable in self._variables:
            count = int(next(words, 0))
            sample.append(np.array([*itertools.islice(words, count)], variable.dtype.numpy))
            if not 0 < count == len(sample[-1]):
                raise ValueError(f"the line {line.strip()!r:.60} lacks values for {variable.name}")
        return sample

    def _samples(self) -> Iterable[Sample]:
        return (self._sample(x) for path in self.filelist for x in self._lines(path) if x.strip())

    def feeds(self) -> Iterator[dict[str, DenseTensor]]:
        """Yield the batches of one pass."""
        for samples in grouped(self._samples(), self._batch_size, False):
            columns = zip(self._variables, zip(*samples, strict=True), strict=True)
            yield {variable.name: _batch(variable, column) for variable, column in columns}


def _batch(variable: Tensor, column: Sequence[Array]) -> DenseTensor:
    tensor, values = DenseTensor(), np.concatenate(column)
    if variable.meta.lod:
        tensor.set(values.reshape(-1, 1))
        tensor.set_recursive_sequence_lengths([[len(each) for each in column]])
    else:
        tensor.set(values.reshape(declared_shape(variable)))
    return tensor


class InMemoryDataset(QueueDataset):
    """Reads its files once, and can shuffle the samples."""

    def __init__(self) -> None:
        super().__init__()
        self._held: list[Sample] = []

    def load_into_memory(self) -> None:
        """Read the files."""
        self._held = list(super()._samples())

    def local_shuffle(self) -> None:
        """Shuffle the samples, with Python's `random`."""
        random.shuffle(self._held)

    def release_memory(self) -> None:
        """Forget the samples."""
        self._held = []

    def get_memory_data_size(self) -> int:
        """Return the number of samples."""
        return len(self._held)

    def _samples(self) -> Iterable[Sample]:
        return self._held


class DatasetFactory:
    """Makes a data set of a class that is given by name."""

    def create_dataset(self, datafeed_class: str = "QueueDataset") -> QueueDataset:
        """Return a new one."""
        kinds = {kind.__name__: kind for kind in (QueueDataset, InMemoryDataset)}
        if datafeed_class not in kinds:
            raise ValueError(f"datafeed_class must be one of {list(kinds)}, not {datafeed_class!r}")
        return kinds[datafeed_class]()


class MultiSlotDataGenerator:
    """The program of a pipe command. A subclass defines `generate_sample`.

    That takes a line, and returns a reader of samples: lists of each input's name and values.
    """

    generate_sample: Callable[[str], Callable[[], Iterable[Any]]]
    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """Choose the number of samples that `generate_batch` gets."""
        self.batch_size_ = batch_size

    def generate_batch(self, samples: Sequence[Any]) -> Callable[[], Iterable[Any]]:
        """Return a reader of the samples. A subclass may change them."""
        return lambda: samples

    def run_from_stdin(self) -> None:
        """Print the samples that the standard input gives."""
        samples = (x for line in sys.stdin for x in self.generate_sample(line)() if x is not None)
        for group in grouped(samples, self.batch_size_, False):
            for sample in self.generate_batch(group)():
                print(*(word for _, values in sample for word in (len(values), *values)))
