"""A Program's inputs, and the ways from a reader's samples to what a run is fed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.compat.fluid.calling import declare_length, declared_lengths, declared_shape
from piragua._src.compat.fluid.members import follow_paddle_1
from piragua._src.compat.fluid.modes import need_program
from piragua._src.core.names import unique_name
from piragua._src.core.readers import batch, grouped
from piragua._src.core.trees import as_list
from piragua._src.data import loader
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import from_data
from piragua._src.static import program as programs
from piragua._src.static.builder import owner_of
from piragua._src.static.program import Program, default_main_program
from piragua._src.static.scopes import DenseTensor
from piragua._src.static.training import cpu_places

Reader = Callable[[], Iterable[Any]]


class EOFException(Exception):
    """A Program's reader has no more batches."""


def data(name: str, shape: Sequence[Any], dtype: Any = "float32", lod_level: int = 0) -> Tensor:
    """Return an input of the Program. A name that it has already gives that input."""
    need_program()
    program = default_main_program()
    follow_paddle_1(program)
    if name in program.ir.inputs():
        return program.find(name)
    return programs.data(name, shape, dtype, lod_level)


def _unchecked(name: str, shape: Sequence[Any], dtype: Any, lod_level: int) -> Tensor:
    """Return an input. Scripts declare tokens as [-1, most, 1], and feed as many as a batch has.

    The same holds for the vectors and the attention masks that they declare with that length.
    """
    shape = [-1 if length is None else max(length, -1) for length in shape]
    tokens = declared_lengths(default_main_program())
    if len(shape) == 3 and shape[1] > 1 and shape[2] == 1:
        tokens.add(shape[1])
    axes = {3: [1], 4: [2, 3]}.get(len(shape), []) if shape[:1] == [-1] else []
    axes = [axis for axis in axes if shape[axis] in tokens]
    opened = [-1 if axis in axes else length for axis, length in enumerate(shape)]
    tensor: Any = data(name, opened, dtype, lod_level)
    for axis in axes:
        declare_length(tensor, axis, shape[axis])
    return tensor


def batched_data(
    name: str,
    shape: Sequence[Any],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: Any = None,
    stop_gradient: bool = True,
) -> Tensor:
    """Return an input with an axis for the batch in front, unless a length is open already."""
    is_open = any(length is None or length < 0 for length in shape)
    tensor = _unchecked(
        name, [-1, *shape] if append_batch_size and not is_open else shape, dtype, lod_level
    )
    tensor.stop_gradient = stop_gradient
    return tensor


def _stacked(samples: Sequence[Any], variable: Tensor) -> DenseTensor:
    lengths = []
    for _ in variable.meta.lod:
        lengths.append([len(sample) for sample in samples])
        samples = [item for sample in samples for item in sample]
    array, shape = np.array(samples, variable.dtype.numpy), declared_shape(variable)
    if array.ndim != len(shape) and shape.count(-1) <= 1:
        try:
            array = array.reshape(shape)
        except ValueError:
            found = f"data of the shape {list(array.shape)}"
            raise ValueError(
                f"the input {variable.name!r} is {shape}, and cannot take {found}"
            ) from None
    tensor = DenseTensor(from_data(array))
    tensor.set_recursive_sequence_lengths(lengths)
    return tensor


class DataFeeder:
    """Turns a list of samples into a `feed`. A sample has an item for each of `feed_list`."""

    def __init__(
        self, feed_list: Sequence[Tensor | str], place: Any, program: Program | None = None
    ) -> None:
        find = (program or default_main_program()).find
        self._variables = [find(x) if isinstance(x, str) else x for x in feed_list]
        self.feed_names, self.place = [x.name for x in self._variables], place

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, DenseTensor]:
        """Return the batch of these samples."""
        samples, count = list(iterable), len(self._variables)
        for sample in samples:
            if len(sample) != count:
                raise ValueError(f"a sample has {len(sample)} items, but feed_list has {count}")
        columns = ([sample[index] for sample in samples] for index in range(count))
        with using(tracer=None):
            return dict(zip(self.feed_names, map(_stacked, columns, self._variables), strict=True))

    def feed_parallel(self, iterable: Iterable[Any], num_places: Any = None) -> Iterator[Any]:
        """Yield the `feed` of each batch."""
        return map(self.feed, iterable)

    def decorate_reader(
        self, reader: Reader, multi_devices: bool, num_places: Any = None, drop_last: bool = True
    ) -> Reader:
        """Return a reader of feeds or, with `multi_devices`, of a list with one for each place."""
        if not multi_devices:
            return lambda: map(self.feed, reader())
        count = num_places or len(cpu_places())
        return lambda: grouped(map(self.feed, reader()), count, drop_last)


_attached = weakref.WeakKeyDictionary[Program, list["GeneratorLoader"]]()


def readers_of(program: Program) -> list[GeneratorLoader]:
    """Return the readers that feed a Program, or one that it is a clone of."""
    if program not in _attached:
        sources = {owner_of(block) for block in {value.block for value in program._copies}}
        _attached[program] = [x for source in sources if source for x in _attached.get(source, ())]
    return _attached[program]


class GeneratorLoader:
    """Batches from a reader, to iterate over or, unless `iterable`, for runs to take.

    `capacity`, `use_double_buffer` and `use_multiprocess` are hints.
    """

    def __init__(
        self,
        feed_list: Sequence[Tensor] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> None:
        self._is_eager = state.tracer is None and not any(
            isinstance(x, Symbolic) for x in feed_list or ()
        )
        if not (feed_list or self._is_eager):
            raise ValueError("in static mode a loader needs a feed_list")
        self.feed_list, self.iterable = list(feed_list or ()), iterable or self._is_eager
        self._return_list, self._drop_last, self._places = return_list, drop_last, 1
        self._reader: Reader | None = None
        self._running: Iterator[Any] | None = None
        if not self.iterable:
            readers_of(self.feed_list[0].block.program).append(self)

    def set_batch_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read batches that are lists with an array for each input."""
        self._reader, self._places = reader, max(len(as_list(places)), 1)
        return self

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read batches that are lists of samples."""

        def columns(samples: Sequence[Any]) -> list[Any]:
            if self._is_eager:
                return [np.array(column) for column in zip(*samples, strict=True)]
            return [*DataFeeder(self.feed_list, None).feed(samples).values()]

        return self.set_batch_generator(lambda: map(columns, reader()), places)

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> GeneratorLoader:
        """Read samples, and make batches of them."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def decorate_sample_generator(
        self, sample_generator: Reader, *args: Any, **kwargs: Any
    ) -> None:
        """Do `set_sample_generator`."""
        self.set_sample_generator(sample_generator, *args, **kwargs)

    decorate_batch_generator = decorate_tensor_provider = set_batch_generator
    decorate_sample_list_generator = decorate_paddle_reader = set_sample_list_generator

    def _batches(self) -> Iterator[Any]:
        if self._reader is None:
            raise ValueError("the loader has no reader yet: call set_batch_generator or its kin")
        for items in self._reader():
            if self._is_eager:
                yield [from_data(np.atleast_1d(x)) for x in items]
            elif len(items) != len(self.feed_list):
                raise ValueError(f"a batch has {len(items)} items, not {len(self.feed_list)}")
            else:
                yield {x.name: _dense(item) for x, item in zip(self.feed_list, items, strict=True)}

    def __iter__(self) -> Iterator[Any]:
        if self._is_eager:
            return self._batches()
        batches = self._batches()
        feeds = ([*x.values()] for x in batches) if self._return_list else batches
        return grouped(feeds, self._places, self._drop_last)

    __call__ = __iter__

    def start(self) -> None:
        """Begin a pass, whose batches the runs of the Program take."""
        self._running = self._batches()

    def reset(self) -> None:
        """End a pass."""
        self._running = None

    def next_feed(self) -> dict[str, DenseTensor]:
        """Return the next batch of the pass."""
        if self._running is None:
            raise RuntimeError("the Program's reader has not been started")
        if (found := next(self._running, None)) is None:
            raise EOFException("the reader has no more batches")
        return found


def _dense(item: Any) -> DenseTensor:
    if isinstance(item, DenseTensor):
        return item
    tensor = DenseTensor()
    tensor.set(item)
    return tensor


class DataLoader(loader.DataLoader):
    """The loader of a Dataset, and the maker of those for a reader."""

    from_generator = GeneratorLoader


def create_py_reader_by_data(
    capacity: int, feed_list: Sequence[Tensor], name: Any = None, use_double_buffer: bool = True
) -> GeneratorLoader:
    """Return a reader that feeds these inputs in each run."""
    return GeneratorLoader(feed_list, iterable=False)


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> GeneratorLoader:
    """Return a reader that feeds new inputs in each run. `read_file` gives them."""
    stem, levels = name or unique_name("py_reader"), lod_levels or [0] * len(shapes)
    forms = zip(shapes, dtypes, levels, strict=True)
    inputs = [_unchecked(f"{stem}_{index}", *form) for index, form in enumerate(forms)]
    return create_py_reader_by_data(capacity, inputs)


def read_file(reader: GeneratorLoader) -> Tensor | list[Tensor]:
    """Return the input that a reader feeds, or the list of them."""
    return reader.feed_list[0] if len(reader.feed_list) == 1 else list(reader.feed_list)


def double_buffer(reader: GeneratorLoader, place: Any = None, name: Any = None) -> GeneratorLoader:
    """Take the hint to read ahead, and return the reader."""
    return reader
