"""The best path through a linear chain of tags."""

from __future__ import annotations

from piragua._src.control.scan import scan
from piragua._src.core import dtypes
from piragua._src.core.meta import may_match
from piragua._src.dispatch import Tensor, devices, public
from piragua._src.nn.layer import Layer
from piragua._src.ops.basic import as_type, detach, meta_of
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import arange, zeros_like

__all__ = ["ViterbiDecoder", "viterbi_decode"]


@public
def viterbi_decode(
    potentials: Tensor, transition_params: Tensor, lengths: Tensor, include_bos_eos_tag: bool = True
) -> tuple[Tensor, Tensor]:
    """Return the score and the tags of each best path. Tags are 0 past a sequence's length.

    `potentials` is [batch, steps, tags]. With `include_bos_eos_tag`, the last two rows of
    `transition_params` score the tag at the end and at the start.
    """
    shape, square = meta_of(potentials, "potentials").shape, meta_of(transition_params).shape
    if len(shape) != 3 or not may_match(square, (shape[2], shape[2])):
        found = f"{list(shape)} and {list(square)}"
        raise ValueError(
            f"viterbi_decode: needs [batch, steps, tags] and [tags, tags], not {found}"
        )
    moves, emissions = detach(transition_params), detach(potentials).transpose([1, 0, 2])
    start, end = (moves[-1], moves[-2]) if include_bos_eos_tag else (0, 0)

    def advance(inputs: list[Tensor], best: Tensor) -> tuple[Tensor, Tensor]:
        time, emission = inputs
        ways = best[:, :, None] + moves
        return ways.argmax(1), emission + where(time[:, None] == 0, start, ways.max(1))

    def retreat(origins: Tensor, tag: Tensor) -> tuple[Tensor, Tensor]:
        return tag, origins.take_along_axis(tag[:, None], 1)[:, 0]

    times = devices.freed(arange(shape[1]))[:, None]
    origins, best = scan(
        advance, [times.expand([-1, shape[0]]), emissions], zeros_like(emissions[0]), lengths
    )
    totals = best + end
    path = scan(retreat, origins, totals.argmax(1), lengths, is_reverse=True)[0]
    return totals.max(1), path[: as_type(lengths.max(), dtypes.int64)].transpose([1, 0])


class ViterbiDecoder(Layer):
    """`viterbi_decode` with given transition scores."""

    def __init__(
        self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None
    ) -> None:
        super().__init__()
        self.transitions, self.include_bos_eos_tag = transitions, include_bos_eos_tag

    def forward(self, potentials: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score and the tags of each best path."""
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
