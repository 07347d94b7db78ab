"""Elements that are found through index tensors.

Every gather and scatter is a loop over the elements that it selects. An `Indexed` says where each
of those lies in the tensor that they are selected from.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Generic, TypeAlias

from piragua._src.codegen.language import Index
from piragua._src.codegen.memory import Pointer, is_exactly
from piragua._src.kernels.views import Base, Length, View


@dataclasses.dataclass(frozen=True)
class Lookup(Generic[Base, Length]):
    """An index for each selected element, into an axis of `length` whose steps are `stride`."""

    index: View[Base, Length]
    length: Length
    stride: Length
    wraps: bool = True  # whether a negative index counts from the end


@dataclasses.dataclass(frozen=True)
class Indexed(Generic[Base, Length]):
    """The elements of `view`, each moved on by its `lookups`. All have the selection's shape."""

    view: View[Base, Length]
    lookups: tuple[Lookup[Base, Length], ...] = ()

    def views(self) -> list[View[Base, Length]]:
        """Return `view`, and then the indices."""
        return [self.view] + [lookup.index for lookup in self.lookups]

    def with_views(self, views: Sequence[View[Base, Length]]) -> Indexed[Base, Length]:
        """Return it with other `views`, such as those of merged axes."""
        pairs = zip(self.lookups, views[1:], strict=True)
        return Indexed(views[0], tuple(dataclasses.replace(x, index=view) for x, view in pairs))

    def has_whole_rows(self) -> bool:
        """Tell whether no index changes along the last axis."""
        return all(is_exactly(lookup.index.strides[-1], 0) for lookup in self.lookups)


KernelIndexed: TypeAlias = Indexed[Pointer, Index]
