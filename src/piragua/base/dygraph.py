"""Eager mode, as scripts for Paddle 1 enter it."""

from piragua._src.compat.modes import guard as guard
