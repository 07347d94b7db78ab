"""The op table: what each op of a file means, and how each of our primitives is saved.

There is a module for each family, written in the vocabulary of `forms`, `kinds` and `rows`:

- `same` declares a PIR op that is one of our functions as it stands. If that is a primitive, this
  also says how to save it.
- `@reads` declares a PIR op by a function whose signature is the op's.
- `chained` makes the function of a fused op from those of its stages.
- `legacy` maps a ProgramDesc op onto a PIR op, or onto a function where it has no PIR twin.
- `@writes` says how to save a primitive: as a PIR op, or as other ops.
- `writes_as` saves a primitive as a PIR op that takes its parameters as they are.
- `own` saves a primitive that no op of Paddle's can express. Only piragua loads such a file.
"""

from piragua._src.formats.forms import FORMS, WRITERS
from piragua._src.formats.rows import ROWS
from piragua._src.formats.table import (  # noqa: F401
    anchors,
    collectives,
    control,
    creation,
    decoding,
    detection,
    elementwise,
    features,
    fused,
    graphs,
    images,
    indexing,
    iterations,
    layers,
    linalg,
    losses,
    onednn,
    proposals,
    quantized,
    random,
    recurrent,
    reduction,
    sequences,
    shapes,
    signals,
    sorting,
    translated,
    transposes,
    windows,
    with_lod,
)

__all__ = ["FORMS", "ROWS", "WRITERS"]
