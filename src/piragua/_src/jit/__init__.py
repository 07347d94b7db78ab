"""`to_static`, `jit.save` and `jit.load`.

`rewriting` turns a function's statements into calls of `flow`, which makes regions of them.
`tracing` runs the result to get a Program, and `function` keeps one for each kind of call.
"""
