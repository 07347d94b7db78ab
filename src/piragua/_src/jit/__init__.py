"""`to_static`, `jit.save` and `jit.load`. `docs/architecture.md` says which file does what."""
