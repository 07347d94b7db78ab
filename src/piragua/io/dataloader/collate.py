"""The default ways to join samples into a batch."""

from piragua._src.data.batches import default_collate_fn as default_collate_fn
from piragua._src.data.batches import default_convert_fn as default_convert_fn
