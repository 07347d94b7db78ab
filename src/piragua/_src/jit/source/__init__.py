"""Rewrites the source of a function, so that what it does goes through `semantics`."""
