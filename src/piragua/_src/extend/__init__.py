"""Ops and kernels that users add."""
