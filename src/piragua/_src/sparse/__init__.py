"""Sparse tensors, made of a dense tensor of indices and one of values."""
