"""Tuned kernels: the functions that choose them and their tiles, and those that generate them."""
