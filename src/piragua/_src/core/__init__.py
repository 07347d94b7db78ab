"""Dtypes, places, sizes, tensor descriptions and errors: what every other layer speaks."""
