"""Timing eager ops and marked ranges."""
