"""From Python functions to machine code: a loop language, its emitter, a cache and threads."""
