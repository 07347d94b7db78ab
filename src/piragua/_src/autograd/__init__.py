"""Gradients: one walk over the tape, for eager tensors and for Programs."""
