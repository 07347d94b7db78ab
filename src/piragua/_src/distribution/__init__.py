"""Probability distributions, their transforms and their divergences."""
