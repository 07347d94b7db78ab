"""Datasets, samplers, and the loader that makes batches from them."""
