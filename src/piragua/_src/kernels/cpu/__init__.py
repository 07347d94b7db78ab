"""Kernels for CPUs. Images are channels-last, and vectors run along the last axis."""
