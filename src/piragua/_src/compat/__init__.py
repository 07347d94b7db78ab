"""Paddle's private modules, as far as packages rely on them. No other layer imports this one.

`table` lists them, and `modules` makes each when it is first imported.
"""
