"""Records the Python state that a trace reads and changes, to guard it and to repeat it."""
