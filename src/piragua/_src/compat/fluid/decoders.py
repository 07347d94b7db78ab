"""Decoders that run a cell on the inputs that a helper chooses, and the loop that drives them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from piragua._src.compat.fluid.calling import op
from piragua._src.compat.fluid.cells import Activation, RNNCell
from piragua._src.control.scan import where_rows, zip_map
from piragua._src.core import dtypes
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor
from piragua._src.nn import decoding
from piragua._src.nn.decoding import Decoder
from piragua._src.nn.layers.recurrent import swap_unless
from piragua._src.ops.basic import as_type, full, reshape
from piragua._src.ops.comparison import minimum
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.search import argmax

__all__ = [
    *("BasicDecoder", "DecodeHelper", "GreedyEmbeddingHelper", "SampleEmbeddingHelper"),
    *("TrainingHelper", "dynamic_decode"),
]


class DecodeHelper:
    """Chooses a `BasicDecoder`'s tokens and inputs. A subclass defines `initialize` too."""

    initialize: Callable[[], tuple[Any, Tensor]]
    next_inputs: Callable[..., tuple[Tensor, Any, Any]]

    def sample(self, time: Tensor, outputs: Tensor, states: Any) -> Tensor:
        """Return each row's best token."""
        return argmax(outputs, -1)


class TrainingHelper(DecodeHelper):
    """Feeds the true inputs, whatever was guessed."""

    def __init__(self, inputs: Any, sequence_length: Tensor, time_major: bool = False) -> None:
        self._steps = swap_unless(time_major, inputs)
        self.sequence_length = as_type(sequence_length, dtypes.int64)

    def _at(self, time: Tensor) -> Any:
        return tree_map(lambda x: gather_slices(x, minimum(time, x.meta.shape[0] - 1)), self._steps)

    def initialize(self) -> tuple[Any, Tensor]:
        """Return the first inputs, and which rows have ended."""
        return self._at(full((), 0, dtypes.int64)), self.sequence_length == 0

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> Any:
        """Return which rows have ended, the next inputs, and the states."""
        later = reshape(time, ()) + 1
        return self.sequence_length <= later, self._at(later), states


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds the embedding of the best token."""

    def __init__(
        self, embedding_fn: Callable[..., Any], start_tokens: Tensor, end_token: int
    ) -> None:
        self.embedding_fn, self.start_tokens, self.end_token = embedding_fn, start_tokens, end_token

    def initialize(self) -> tuple[Any, Tensor]:
        """Return the first inputs, and which rows have ended."""
        ended = full(self.start_tokens.meta.shape[:1], False, dtypes.bool_)
        return self.embedding_fn(self.start_tokens), ended

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> Any:
        """Return which rows have ended, the next inputs, and the states."""
        return sample_ids == self.end_token, self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds the embedding of a token that is drawn from the softmax."""

    def __init__(
        self,
        embedding_fn: Callable[..., Any],
        start_tokens: Tensor,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature, self.seed = softmax_temperature or 1.0, seed or 0

    def sample(self, time: Tensor, outputs: Tensor, states: Any) -> Tensor:
        """Return a token for each row."""
        chances = op("softmax", X=outputs / self.softmax_temperature)
        return as_type(op("sampling_id", X=chances, seed=self.seed), dtypes.int64)


class BasicDecoder(Decoder):
    """Runs a cell on the inputs that a helper chooses."""

    class OutputWrapper(NamedTuple):
        """What a step gives."""

        cell_outputs: Tensor
        sample_ids: Tensor

    def __init__(self, cell: RNNCell, helper: DecodeHelper, output_fn: Activation = None) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        """Return the first inputs and states, and which rows have ended."""
        inputs, ended = self.helper.initialize()
        return inputs, initial_cell_states, ended

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return the outputs, the next states and inputs, and which rows have ended."""
        found, states = self.cell(inputs, states, **kwargs)
        found = found if self.output_fn is None else self.output_fn(found)
        tokens = self.helper.sample(time, found, states)
        ended, inputs, states = self.helper.next_inputs(time, found, states, tokens)
        return self.OutputWrapper(found, tokens), states, inputs, ended


class _CountingTheEnd(Decoder):
    """Runs a decoder as Paddle 1 does: the step that ends a sequence is part of it."""

    class State(NamedTuple):
        inner: Any
        ended: Tensor
        lengths: Tensor

    tracks_own_finished = True

    def __init__(self, decoder: Decoder, keeps_last_states: bool) -> None:
        self._decoder, self._keeps_last_states = decoder, keeps_last_states

    def initialize(self, inits: Any) -> tuple[Any, Any, Tensor]:
        inputs, states, ended = self._decoder.initialize(inits)
        return inputs, self.State(states, ended, full(ended.meta.shape, 0, dtypes.int64)), ended

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        found, new, inputs, ends = self._decoder.step(time, inputs, states.inner, **kwargs)
        if self._keeps_last_states:
            new = zip_map(lambda x, old: where_rows(states.ended, old, x), new, states.inner)
        lengths, ended = states.lengths + as_type(~states.ended, dtypes.int64), states.ended | ends
        return found, self.State(new, ended, lengths), inputs, ended

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        return self._decoder.finalize(outputs, final_states.inner, sequence_lengths)


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: Any = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Return a decoder's outputs and last states once every sequence has ended, and the lengths."""
    if not decoder.tracks_own_finished:
        decoder = _CountingTheEnd(decoder, impute_finished)
    settings = max_step_num, output_time_major, impute_finished, is_test, return_length
    return decoding.dynamic_decode(decoder, inits, *settings, **kwargs)
