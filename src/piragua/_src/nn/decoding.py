"""Decoding step by step until every sequence has ended, and beam search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from piragua._src.control.scan import unfold, where_rows, zip_map
from piragua._src.core import dtypes
from piragua._src.core.errors import RangeError
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Tensor
from piragua._src.nn.layers.recurrent import swap_unless
from piragua._src.ops.basic import as_type, expand, full, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_at, positions
from piragua._src.ops.nn.alignment import gather_tree
from piragua._src.ops.nn.softmax import log_softmax
from piragua._src.ops.reduction import reduce_all
from piragua._src.ops.shapes import flatten, unflatten, unsqueeze
from piragua._src.ops.sorting import topk

__all__ = ["BeamSearchDecoder", "dynamic_decode"]

_IMPOSSIBLE = -1e9


class Decoder:
    """What `dynamic_decode` drives."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Tensor]:
        """Return the first inputs, the first states, and which sequences have ended."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return a step's outputs, the next states, the next inputs, and which have ended."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """Return the results, given the outputs of all steps, stacked, and the last states."""
        return outputs, final_states

    @property
    def tracks_own_finished(self) -> bool:
        """Whether `step` remembers which sequences have ended, as it must if it reorders them."""
        return False


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest continuations of each sequence.

    `embedding_fn` turns ids into the cell's inputs, and `output_fn` its outputs into logits.
    """

    class OutputWrapper(NamedTuple):
        """What a step chose, each as [batch, beam]."""

        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        """Where the search stands. Each tensor starts with the axes batch and beam."""

        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Callable[..., Any],
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[..., Any] | None = None,
        output_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Return `x` with each row repeated for each beam, as the cell sees its batch."""
        return flatten(_for_each_beam(x, beam_size), 0, 1)

    # Subclasses in other packages replace these three, and call `_beam_search_step`.

    def _expand_to_beam_size(self, x: Tensor) -> Tensor:
        return _for_each_beam(x, self.beam_size)

    def _merge_batch_beams(self, x: Tensor) -> Tensor:
        return flatten(x, 0, 1)

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        return unflatten(x, 0, [x.meta.shape[0] // self.beam_size, self.beam_size])

    def _embedded(self, ids: Tensor) -> Any:
        return ids if self.embedding_fn is None else self.embedding_fn(ids)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        """Start each sequence with one live beam, so that the first step picks distinct tokens."""
        batch = meta_of(leaves(initial_cell_states)[0], "the initial cell states").shape[0]
        shape = (batch, self.beam_size)
        certain = full(shape, 0, dtypes.default_float())
        states = self.StateWrapper(
            tree_map(self._expand_to_beam_size, initial_cell_states),
            where(positions(self.beam_size) == 0, certain, _IMPOSSIBLE),
            full(shape, False, dtypes.bool_),
            full(shape, 0, dtypes.int64),
        )
        return self._embedded(full(shape, self.start_token, dtypes.int64)), states, states.finished

    def _beam_search_step(
        self, time: Tensor, logits: Tensor, next_cell_states: Any, beam_state: Any
    ) -> tuple[OutputWrapper, StateWrapper]:
        batch, words = beam_state.lengths.meta.shape[0], logits.meta.shape[-1]
        dtype = beam_state.log_probs.dtype
        if isinstance(words, int) and not 0 <= self.end_token < words:
            raise RangeError(f"end_token {self.end_token} is not one of the {words} tokens")
        only_end = where(positions(words) == self.end_token, full((), 0, dtype), _IMPOSSIBLE)
        gains = where(unsqueeze(beam_state.finished, 2), only_end, log_softmax(logits, -1, dtype))
        totals = gains + unsqueeze(beam_state.log_probs, 2)
        scores, places = topk(reshape(totals, (batch, self.beam_size * words)), self.beam_size)
        parents, tokens = places // words, places % words
        inherited = [next_cell_states, beam_state.finished, beam_state.lengths]
        chosen = [positions(batch, 1), parents]
        cell_states, ended, lengths = tree_map(lambda x: gather_at(x, chosen), inherited)
        lengths, ended = lengths + as_type(~ended, dtypes.int64), ended | (tokens == self.end_token)
        outputs = self.OutputWrapper(scores, tokens, parents)
        return outputs, self.StateWrapper(cell_states, scores, ended, lengths)

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Extend each beam by each token, and keep the best."""
        merged = tree_map(self._merge_batch_beams, [inputs, states.cell_states])
        logits, cell_states = tree_map(self._split_batch_beams, self.cell(*merged, **kwargs))
        logits = logits if self.output_fn is None else self.output_fn(logits)
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """Return the ids [step, batch, beam] along each surviving beam, and the last states."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    @property
    def tracks_own_finished(self) -> bool:
        """True, since beams change places."""
        return True


def _for_each_beam(x: Tensor, beam_size: int) -> Tensor:
    return expand(unsqueeze(x, 1), (x.meta.shape[0], beam_size, *x.meta.shape[1:]))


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
    """Return the decoder's outputs and last states and, with `return_length`, the lengths.

    It stops once all sequences have ended or, as Paddle does, after `max_step_num + 1` steps. With
    `impute_finished`, the states of a sequence stay as they were before the step that ended it.
    """

    def step(index: Tensor, carried: Any) -> tuple[Tensor, Any, Any]:
        inputs, old, had_ended, lengths = carried
        outputs, states, inputs, ended = decoder.step(reshape(index, (1,)), inputs, old, **kwargs)
        if decoder.tracks_own_finished:
            lengths = getattr(states, "lengths", lengths)
        else:
            ended = ended | had_ended
            lengths = lengths + as_type(~ended, dtypes.int64)
            if impute_finished:
                states = zip_map(lambda new, kept: where_rows(ended, kept, new), states, old)
        again = ~reduce_all(ended)
        again = again if max_step_num is None else again & reduce_all(index < max_step_num)
        return again, outputs, (inputs, states, ended, lengths)

    inputs, states, ended = decoder.initialize(inits)
    start = inputs, states, ended, full(ended.meta.shape, 0, dtypes.int64)
    outputs, (_, states, _, lengths) = unfold(step, start)
    outputs, states = decoder.finalize(outputs, states, lengths)
    results = swap_unless(output_time_major, outputs), states
    return (*results, lengths) if return_length else results
