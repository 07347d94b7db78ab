"""Optimizers, their learning rates, and what they do to gradients first."""
