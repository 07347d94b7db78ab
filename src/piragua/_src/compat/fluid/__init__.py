"""Paddle 1's API, `paddle.fluid`. `names` says which module of it gets what.

Its layers run the ops of the legacy table, which `calling` reaches by their names. `recording`
turns the body of a `with` statement into something that a loop or a branch can trace again.
"""
