"""`to_static`, `jit.save` and `jit.load`.

`rewriting` turns a function's statements into calls of `rewritten`, whose `flow` makes regions of
them. `tracing` runs the result to get a Program, and `running` runs that, forward and backward.
"""
