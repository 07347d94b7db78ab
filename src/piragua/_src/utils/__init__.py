"""Helpers that Paddle offers to the packages built on it."""
